cmake_minimum_required(VERSION 3.25)
project(finetune_and_chat LANGUAGES CXX)

find_package(lapidary 0.1 REQUIRED)
add_executable(finetune_and_chat main.cc)
target_link_libraries(finetune_and_chat PRIVATE lapidary::lapidary)
