# What an installation has besides the programs and libraries, and the Debian package of it all.

# ---- For other projects' builds ----

add_library(softhca_dv INTERFACE)
set_target_properties(softhca_dv PROPERTIES EXPORT_NAME dv)
target_link_libraries(softhca_dv INTERFACE ibverbs ${CMAKE_DL_LIBS})
install(TARGETS softhca_dv EXPORT softhca-targets
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES "${PROJECT_SOURCE_DIR}/include/softhcadv.h" TYPE INCLUDE)

include(CMakePackageConfigHelpers)
set(package_directory "${CMAKE_INSTALL_LIBDIR}/cmake/softhca")
write_basic_package_version_file(softhca-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT softhca-targets NAMESPACE softhca:: DESTINATION "${package_directory}")
install(FILES softhca-config.cmake "${CMAKE_CURRENT_BINARY_DIR}/softhca-config-version.cmake"
        DESTINATION "${package_directory}")

# Every path in these is relative, so that the prefix can be chosen at installation, or moved.
file(RELATIVE_PATH includedir "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig"
     "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
file(RELATIVE_PATH bindir "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_BINDIR}")
foreach(module softhca softhca-rtrs)
  configure_file(${module}.pc.in ${module}.pc @ONLY)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/${module}.pc"
          DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endforeach()

# ---- For people ----

set(data "${CMAKE_INSTALL_DATADIR}")
install(FILES softhca.bash DESTINATION "${data}/bash-completion/completions" RENAME softhca)
install(FILES softhca.zsh DESTINATION "${data}/zsh/vendor-completions" RENAME _softhca)
install(FILES softhca.fish DESTINATION "${data}/fish/vendor_completions.d")

install(FILES ../README.md ../CONTRIBUTING.md TYPE DOC)
install(DIRECTORY ../docs ../examples TYPE DOC PATTERN .clang-tidy EXCLUDE
        PATTERN *.sh PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                                 WORLD_READ WORLD_EXECUTE)
install(DIRECTORY ../python DESTINATION "${data}/softhca"
        REGEX "(/python/build|egg-info|__pycache__)$" EXCLUDE)

# These libraries are compiled into ours, so their notices go with it.
foreach(library libcli11-dev libexpected-dev libfmt-dev libjs-chart.js libtomlplusplus-dev
                nlohmann-json3-dev)
  install(FILES "/usr/share/doc/${library}/copyright" RENAME "${library}.copyright"
          DESTINATION "${CMAKE_INSTALL_DOCDIR}/third-party" OPTIONAL)
endforeach()

# The launcher writes the man pages, so a cross build has them only if it can run it.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  add_custom_command(OUTPUT man1/softhca.1.gz
    COMMAND "${CMAKE_COMMAND}" -E rm -rf man1
    COMMAND softhca_cli manual man1
    COMMAND gzip -9 --no-name --recursive man1
    DEPENDS softhca_cli)
  add_custom_target(man_pages ALL DEPENDS man1/softhca.1.gz)
  install(DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/man1" TYPE MAN OPTIONAL)
endif()

# ---- cpack -G DEB, and -G TGZ for the portable build ----

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_FILE_NAME "softhca-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_CONTACT "The softhca project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "RDMA adapter made of software")
set(CPACK_PACKAGE_DESCRIPTION "\
softhca gives an unmodified verbs or rdma_cm program a RoCEv2 device, with no
hardware, root, kernel module or daemon. It explains failures, makes them
happen on demand and finds misuse of verbs.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps sees only what is linked. The checker loads libdw at its first finding.
set(CPACK_DEBIAN_PACKAGE_DEPENDS libdw1)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ibverbs-utils, nbdkit, perftest, rdmacm-utils")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libibverbs-dev, librdmacm-dev, tshark")
include(CPack)
