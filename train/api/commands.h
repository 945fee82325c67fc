#pragma once

#include <string_view>

#include "train/options.h"
#include "util/option_table.h"

namespace lapidary {

// A job, as front ends and the manual present it.
struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view example;  // Its arguments on the command line.
};

// Calls visit(command, options) for each, with a new struct of its options.
template <typename Visit>
void ForEachCommand(const Visit& visit) {
  visit(Command{"train", "Train a model from scratch, or resume that run",
                "--data book.txt --out runs/book"},
        TrainOptions());
  visit(
      Command{"finetune", "Fine-tune a pretrained model, in full or with LoRA, or resume that run",
              "--model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora-rank 16 "
              "--out tuned"},
      FinetuneOptions());
  visit(Command{"eval", "Measure a model's perplexity, or its accuracy on a task",
                "--model runs/book --data sequel.txt"},
        EvaluateOptions());
  visit(Command{"generate", "Continue a prompt, or a file of them",
                "--model runs/book --prompt \"Once upon a time\""},
        GenerateOptions());
  visit(Command{"predict", "Add a model's prediction and its confidence to each row of a file",
                "--model tuned --data tickets.csv --out labelled.csv"},
        PredictOptions());
  visit(Command{"inspect", "Show the tokens that training would see, and which are scored",
                "--model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl"},
        InspectOptions());
  visit(Command{"chat", "Talk to a model, a line at a time", "--model tuned"}, ChatOptions());
  visit(Command{"export",
                "Write a model for transformers, llama.cpp or Ollama, and check what was written",
                "--model tuned --format gguf --dtype q8_0 --out tuned.gguf"},
        ExportOptions());
  visit(Command{"trim", "Make a model smaller and faster by keeping only the tokens that you need",
                "--model google/gemma-3-270m-it --data chats.jsonl --out trimmed"},
        TrimOptions());
  visit(Command{"compare", "Set runs side by side, with the options in which they differ",
                "--runs runs/first runs/second"},
        CompareOptions());
  visit(Command{"gradcheck", "Check the hand-written gradients, tensor by tensor",
                "--arch gemma-3-270m"},
        GradCheckOptions());
  visit(Command{"bench", "Time the training step", "--arch gemma-7m --batch-size 8 --seq-len 256"},
        BenchOptions());
}

}  // namespace lapidary
