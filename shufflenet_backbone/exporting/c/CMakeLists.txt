# In your own project: add_subdirectory(THIS_FOLDER), then target_link_libraries(YOURS model), or model_shared.
cmake_minimum_required(VERSION 3.13)
project(model_export C)

add_library(model STATIC IMPORTED GLOBAL)
set_target_properties(model PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/libmodel.a"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}"
    INTERFACE_LINK_LIBRARIES m)

add_library(model_shared SHARED IMPORTED GLOBAL)
set_target_properties(model_shared PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/libmodel.so"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}")

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    add_executable(example example.c)
    target_link_libraries(example model)
endif()
