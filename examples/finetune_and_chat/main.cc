// finetune_and_chat MODEL DATA OUT MESSAGE: trains a LoRA adapter, and prints its reply.

#include <iostream>

#include "lapidary.h"

int main(int argc, char** argv) try {
  lapidary::Require(argc == 5, "usage: finetune_and_chat MODEL DATA OUT MESSAGE");
  lapidary::Callbacks callbacks;
  callbacks.on_log = [](std::string_view line) { std::cerr << line << '\n'; };
  callbacks.on_text = [](std::string_view text) { std::cout << text << std::flush; };

  lapidary::FinetuneOptions tuning;
  tuning.model = argv[1];
  tuning.data.paths = {argv[2]};
  tuning.out = argv[3];
  tuning.lora.rank = 16;

  lapidary::ChatOptions chat;
  chat.model = lapidary::Finetune(tuning, callbacks).out;
  lapidary::ChatSession(chat, callbacks).Reply(argv[4]);
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
