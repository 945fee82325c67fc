cmake_minimum_required(VERSION 3.25)
project(train_a_step LANGUAGES CXX)

find_package(lapidary 0.1 REQUIRED)
add_executable(train_a_step main.cc)
target_link_libraries(train_a_step PRIVATE lapidary::lapidary)
