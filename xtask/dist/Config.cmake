get_filename_component(_anyccl_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(@NAME@_INCLUDE_DIRS "${_anyccl_prefix}/include")
set(@NAME@_LIBRARIES @TARGET@)

if(NOT TARGET @TARGET@)
  add_library(@TARGET@ SHARED IMPORTED)
  set_target_properties(@TARGET@ PROPERTIES
    IMPORTED_LOCATION "${_anyccl_prefix}/lib/@SONAME@"
    IMPORTED_SONAME "@SONAME@"
    INTERFACE_INCLUDE_DIRECTORIES "${@NAME@_INCLUDE_DIRS}")

  add_library(@TARGET@_static STATIC IMPORTED)
  set_target_properties(@TARGET@_static PROPERTIES
    IMPORTED_LOCATION "${_anyccl_prefix}/lib/libnccl.a"
    INTERFACE_LINK_LIBRARIES "dl;m;pthread"
    INTERFACE_INCLUDE_DIRECTORIES "${@NAME@_INCLUDE_DIRS}")
endif()
unset(_anyccl_prefix)
