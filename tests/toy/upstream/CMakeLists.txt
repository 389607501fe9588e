cmake_minimum_required(VERSION 3.16)
project(toy C)
add_executable(toy main.c kernel.c)
