# Laid out as llama.cpp is, so that its target builds it. As there, the build misses an included shader file.
cmake_minimum_required(VERSION 3.19)
project(toy C)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
find_package(Vulkan REQUIRED)

set(shader ${CMAKE_SOURCE_DIR}/ggml/src/ggml-vulkan/vulkan-shaders/scale.comp)
add_custom_command(
    OUTPUT scale.inc
    COMMAND ${CMAKE_COMMAND} -E env ${Vulkan_GLSLC_EXECUTABLE} -mfmt=c ${shader} -o scale.inc
    DEPENDS ${shader}
)
add_library(program OBJECT main.c scale.inc)
target_include_directories(program PRIVATE ${CMAKE_BINARY_DIR})
target_link_libraries(program PUBLIC Vulkan::Vulkan)
foreach(name test-backend-ops llama-bench)
    add_executable(${name})
    target_link_libraries(${name} program)
endforeach()
