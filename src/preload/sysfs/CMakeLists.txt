# This layer reaches the device only through device_description.hpp and character_devices.hpp.
# Whoever links it defines their functions, so tests/guest can put another device behind it.
softhca_layer(TARGET preload_sysfs USES preload_interpose)
