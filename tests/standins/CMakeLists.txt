# Stands in for MLX's build. The package is a namespace, so the rest comes from the installed CPU build.
cmake_minimum_required(VERSION 3.16)
project(mlx NONE)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import mlx.core, os; print(os.path.dirname(mlx.core.__file__), end='')"
  OUTPUT_VARIABLE INSTALLED)
add_custom_target(
  core
  COMMAND ${CMAKE_COMMAND} -E make_directory ${MLX_PYTHON_BINDINGS_OUTPUT_DIRECTORY}
  COMMAND ${CMAKE_COMMAND} -E copy ${INSTALLED}/utils.py ${MLX_PYTHON_BINDINGS_OUTPUT_DIRECTORY})
