# Libraries that the product needs. scripts/setup installs them on Debian.

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tl-expected REQUIRED)
find_path(VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)
