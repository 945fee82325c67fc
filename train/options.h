#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backprop/presets.h"
#include "evals/generation/generation_options.h"
#include "train/option_groups.h"
#include "util/tokenizer/tokenizer_training.h"

// The options of each job. docs/reference/options.md is generated from their declarations.
namespace lapidary {

struct TextModel;

void DeclareModel(auto& table, std::string& model, std::string& base_model,
                  bool is_required = true) {
  table.Group("Model");
  table.Add(
      "model", model,
      "A model or an adapter: its folder, its Hugging Face id, a GGUF file, or a run's checkpoint",
      {.takes = "DIR|HUB_ID", .binding = Binding::kByContent, .is_required = is_required});
  table.Add("base_model", base_model,
            "The model under an adapter. Default: the one that the adapter names",
            {.takes = "DIR|HUB_ID", .binding = Binding::kByContent});
}

void DeclareBaseDType(auto& table, std::optional<DType>& base_dtype) {
  table.Add("base_dtype", base_dtype,
            {DType::kQ8_0, DType::kQ4_0, DType::kNF4, {"none", DType::kF32}},
            "Compress the frozen weights to 8.5 or 4.5 bits each. Default: as an adapter was "
            "trained, q8_0 for a quantized GGUF file, or else none");
}

void DeclareAddTokens(auto& table, std::vector<std::string>& add_tokens) {
  table.Add("add_tokens", add_tokens,
            "New tokens for the vocabulary. Their rows train even under LoRA", {.takes = "TOKEN"});
}

void DeclareArch(auto& table, auto& arch, const std::string& fallback) {
  std::string help = "The model's shape: ";
  for (const std::string& name : PresetNames()) help += name + ", ";
  table.Group("Model");
  table.Add("arch", arch, help + "or a folder with a config.json" + fallback,
            {.takes = "PRESET|DIR", .binding = Binding::kByContent});
}

// What Train and Finetune share.
struct RunOptions : ParallelOptions {
  DataOptions data;
  ChatTemplateChoice chat_template;
  std::filesystem::path out;
  std::optional<DType> base_dtype;  // Only to fine-tune, under LoRA.
  std::optional<DType> save_dtype;
  HyperparameterOptions hyperparameters;
  LoopOptions loop;
  TaskOptions task;
  TeacherOptions teacher;
  bool keep_last = false;
  bool save_samples = false;
  bool keep_cache = false;
  std::vector<std::string> command;  // No option: the program's arguments, for the run's record.

  void Declare(auto& table) {
    data.Declare(table);
    table.Group("Output");
    table.Add("out", out, "Where the model goes. The same command resumes there",
              {.takes = "DIR", .binding = Binding::kPerProcess, .is_required = true});
    table.Add("keep_last", keep_last,
              "Save the last model, rather than the one that validated best",
              {.binding = Binding::kResumable});
    table.Add("save_dtype", save_dtype, {DType::kF32, DType::kBF16, DType::kF16},
              "The type of the final model's weights. Default: fp32",
              {.binding = Binding::kResumable});
    table.Add("save_samples", save_samples,
              "Keep a sample from each validation in the report. It can give records away",
              {.binding = Binding::kResumable});
    table.Add("keep_cache", keep_cache,
              "Keep the data's tokens in --out after the run, to give it more steps sooner",
              {.binding = Binding::kResumable});
    hyperparameters.Declare(table);
    data.DeclareForRun(table);
    loop.Declare(table);
    task.Declare(table, /*is_in_run=*/true);
    teacher.Declare(table);
    chat_template.Declare(table);
    ParallelOptions::Declare(table);
  }
};

struct TrainOptions : RunOptions {
  TrainOptions() { hyperparameters.optimizer.rule = OptimizerOptions::Rule::kMuon; }

  std::optional<std::string> arch;
  std::optional<std::filesystem::path> tokenizer;
  std::optional<int64_t> vocab_size;

  void Declare(auto& table) {
    DeclareArch(table, arch, ". Default: by the size of the data");
    table.Add("tokenizer", tokenizer,
              "A folder with a tokenizer.json. Default: one is trained on the data",
              {.takes = "DIR", .excludes = {"vocab_size"}, .binding = Binding::kByContent});
    table.Add("vocab_size", vocab_size,
              "Of the tokenizer to train. Default: by the size of the data",
              {.range = {1, kMaxVocabSize}});
    RunOptions::Declare(table);
  }
};

struct FinetuneOptions : RunOptions {
  std::string model;
  std::string base_model;
  LoraOptions lora;
  ObjectiveOptions objective;
  std::vector<std::string> add_tokens;

  void Declare(auto& table) {
    DeclareModel(table, model, base_model);
    DeclareBaseDType(table, base_dtype);
    DeclareAddTokens(table, add_tokens);
    lora.Declare(table);
    RunOptions::Declare(table);
    data.DeclareLabels(table, /*trains=*/true);
    objective.Declare(table);
  }
};

// Which trained model to run, and on what.
struct LoadOptions : ComputeOptions {
  std::string model;
  std::string base_model;
  std::optional<DType> base_dtype;

  void DeclareSource(auto& table, bool is_required = true) {
    DeclareModel(table, model, base_model, is_required);
    DeclareBaseDType(table, base_dtype);
  }
  void Declare(auto& table) {
    DeclareSource(table);
    ComputeOptions::Declare(table);
  }
};

// What the jobs that run a trained model share.
struct InferenceOptions : LoadOptions {
  std::optional<std::string> system;
  ChatTemplateChoice chat_template;

  void DeclareChats(auto& table) {
    chat_template.Declare(table);
    table.Add("system", system,
              "The system message, or '' for none. Default: the one that all training chats had",
              {.takes = "TEXT"});
  }
};

// What those share that can use a model which is loaded already.
struct PromptingOptions : InferenceOptions {
  std::shared_ptr<TextModel> loaded;  // No option. From Load, in place of all the LoadOptions.

  void DeclareSource(auto& table) { LoadOptions::DeclareSource(table, /*is_required=*/!loaded); }
};

struct EvaluateOptions : InferenceOptions {
  std::optional<std::string> baseline;
  std::optional<std::string> reference;
  DataOptions data;  // By default, the val_data of the model's run.
  std::optional<int64_t> seq_len;
  TaskOptions task;
  std::optional<std::filesystem::path> predictions;
  std::optional<int64_t> worst;
  uint64_t seed = 0;
  std::optional<DType> kv_dtype;

  void Declare(auto& table) {
    DeclareSource(table);
    table.Add("baseline", baseline,
              "A second model, whose figures and replies are set beside the model's",
              {.takes = "DIR|HUB_ID"});
    table.Add(
        "reference", reference,
        "The model that the rewards of pairs are measured from. Default: that of a dpo or kto run",
        {.takes = "DIR|HUB_ID"});
    data.Declare(table, /*is_required=*/false);
    data.DeclareLabels(table, /*trains=*/false);
    DeclareSeqLen(table, seq_len,
                  "The most tokens in an example. Default: by the data and the model");
    task.Declare(table, /*is_in_run=*/false);
    table.Add("predictions", predictions, "Save a task's predictions, as .csv, .tsv or .jsonl",
              {.takes = "FILE"});
    table.Add("worst", worst, "Show so many of a task's worst mistakes", {.range = {1, INT32_MAX}});
    DeclareSeed(table, seed);
    DeclareChats(table);
    ComputeOptions::Declare(table);
    DeclareKvDType(table, kv_dtype);
  }
};

struct GenerateOptions : PromptingOptions {
  std::optional<std::string> prompt;
  std::optional<std::filesystem::path> prompts;
  std::string prompt_column;
  std::optional<int64_t> batch_size;
  bool chat = false;
  bool raw = false;
  GenerationOptions generation;

  void Declare(auto& table) {
    DeclareSource(table);
    table.Group("Prompts");
    table.Add("prompt", prompt, "The text to continue or answer. Default: none",
              {.takes = "TEXT", .excludes = {"prompts"}});
    table.Add("prompts", prompts,
              "Many prompts: one on each line, or records as for training, whose replies are "
              "withheld",
              {.takes = "FILE"});
    table.Add("prompt_column", prompt_column,
              "The column with the prompts. Default: the run's, or recognised by its name",
              {.takes = "NAME"});
    table.Add("batch_size", batch_size,
              "Prompts to continue at once. Default: 16, or 4 with room to reason",
              {.range = {1, kMaxDecodedAtOnce}});
    table.Group("Chats");
    table.Add(
        "chat", chat,
        "Answer each prompt as a user's message. Default for a run that was trained on chats");
    table.Add("raw", raw, "Continue each prompt as it stands, with no chat template",
              {.excludes = {"chat", "system", "chat_template", "chat_template_kwargs"}});
    DeclareChats(table);
    generation.Declare(table);
    DeclareSeed(table, generation.seed);
    ComputeOptions::Declare(table);
    DeclareKvDType(table, generation.kv_dtype);
    table.Ignore("seq_len");
  }
};

struct PredictOptions : PromptingOptions {
  std::vector<std::filesystem::path> data;
  std::string prompt_column;
  std::vector<std::string> exclude;
  std::filesystem::path out;
  // No option. It gets each row, with its prediction, and then `out` may be empty.
  std::function<void(const nlohmann::ordered_json& row)> on_row;
  bool probabilities = false;
  bool drop_unfinished = false;
  std::optional<int64_t> seq_len;
  std::optional<int64_t> batch_size;
  GenerationOptions generation;

  void Declare(auto& table) {
    DeclareSource(table);
    table.Group("Data");
    table.Add(
        "data", data,
        "Files that training can read, or folders of them. A text file has a row on each line",
        {.takes = "PATH", .is_required = true});
    table.Add("prompt_column", prompt_column,
              "The column with the texts. Default: the run's, or recognised by its name",
              {.takes = "NAME"});
    table.Add("exclude", exclude,
              "Files and folders to leave out, by name, path or a pattern such as '*.log'",
              {.takes = "NAME"});
    DeclareSeqLen(table, seq_len,
                  "The most tokens of a text that a classifier reads. Default: 2048, or the run's "
                  "if that is more");
    table.Group("Output");
    table.Add("out", out, "A new file, whose name ends in .csv, .tsv or .jsonl",
              {.takes = "FILE", .is_required = !on_row});
    table.Add("probabilities", probabilities,
              "Also give the probability of each of a classifier's labels");
    table.Add("drop_unfinished", drop_unfinished,
              "Leave the prediction empty if the reply was cut off, so that training skips it");
    table.Add("batch_size", batch_size,
              "Replies to write at once. Default: 16, or 4 with room to reason",
              {.range = {1, kMaxDecodedAtOnce}});
    DeclareChats(table);
    generation.Declare(table);
    DeclareSeed(table, generation.seed);
    ComputeOptions::Declare(table);
    DeclareKvDType(table, generation.kv_dtype);
  }
};

struct ChatOptions : PromptingOptions {
  std::optional<int64_t> seq_len;
  GenerationOptions generation;

  void Declare(auto& table) {
    DeclareSource(table);
    DeclareChats(table);
    DeclareSeqLen(table, seq_len,
                  "The most tokens in a conversation. Default: the model's length, up to 4096");
    generation.Declare(table);
    DeclareSeed(table, generation.seed);
    ComputeOptions::Declare(table);
    DeclareKvDType(table, generation.kv_dtype);
  }
};

struct InspectOptions : ComputeOptions {
  std::string model;  // Only its tokenizer and chat template are needed.
  std::string base_model;
  std::vector<std::string> add_tokens;
  DataOptions data;
  ChatTemplateChoice chat_template;
  std::optional<int64_t> seq_len;
  std::optional<ObjectiveKind> objective;
  std::optional<int64_t> limit;    // Unset: all.
  std::optional<Marking> marking;  // No option. With it, each example also has a marked text.

  void Declare(auto& table) {
    DeclareModel(table, model, base_model);
    DeclareAddTokens(table, add_tokens);
    data.Declare(table);
    DeclareSeqLen(table, seq_len, "The most tokens in an example. Default: as in finetune");
    DeclareObjective(table, objective, "Read the data as this needs it. Default: as in finetune");
    chat_template.Declare(table);
    table.Group("Output");
    table.Add("limit", limit, "Examples to show. Default: all as JSON, and otherwise 3",
              {.range = {0}});
    ComputeOptions::Declare(table);
    table.Ignore("seed");
  }
};

struct ExportOptions : DeviceOptions {
  std::string model;
  std::string base_model;
  std::optional<std::string> format;
  std::filesystem::path out;
  DType dtype = DType::kF32;
  std::vector<std::filesystem::path> data;
  uint64_t seed = 0;

  void Declare(auto& table) {
    DeclareModel(table, model, base_model);
    table.Group("Output");
    table.Add("out", out, "A new or empty folder, or for gguf a new file",
              {.takes = "PATH", .is_required = true});
    table.Add("format", format, {"hf", "gguf", "adapter"},
              "hf is a folder for transformers, gguf a file for llama.cpp and Ollama, and adapter "
              "a folder for PEFT with the adapter alone. Default: gguf if --out ends in .gguf");
    table.Add("dtype", dtype, {DType::kF32, DType::kF16, DType::kBF16, DType::kQ8_0, DType::kQ4_0},
              "The type of the weights. fp32 rounds none of a fine-tune away; q8_0 and q4_0 are "
              "for gguf");
    table.Group("Check");
    table.Add("data", data,
              "Compare the export with the model on these. Default: the model's own samples",
              {.takes = "PATH"});
    DeclareSeed(table, seed);
    DeviceOptions::Declare(table);
    table.Ignore("seq_len");
  }
};

struct TrimOptions : DeviceOptions {
  std::string model;
  std::string base_model;
  DataOptions data;
  ChatTemplateChoice chat_template;
  std::filesystem::path out;
  int64_t general_tokens = 16384;

  void Declare(auto& table) {
    DeclareModel(table, model, base_model);
    data.Declare(table);
    data.DeclareLabels(table, /*trains=*/false);
    table.Group("Output");
    table.Add("out", out, "A new or empty folder", {.takes = "DIR", .is_required = true});
    table.Add("general_tokens", general_tokens,
              "Also keep so many common tokens of the data's language; 0 for none",
              {.range = {0, kMaxVocabSize}});
    chat_template.Declare(table);
    DeviceOptions::Declare(table);
    table.Ignore("seed");
    table.Ignore("seq_len");
  }
};

struct CompareOptions {
  std::vector<std::filesystem::path> runs;
  std::optional<std::filesystem::path> out;

  void Declare(auto& table) {
    table.Group("Runs");
    table.Add("runs", runs, "The runs' folders. They may also follow the command directly",
              {.takes = "PATH", .is_required = true, .is_positional = true});
    table.Add("out", out, "Write a page with the table and with charts", {.takes = "FILE.html"});
  }
};

struct GradCheckOptions : ComputeOptions {
  std::optional<std::string> arch;
  std::optional<ClassifierKind> label_type;
  std::optional<ObjectiveKind> objective;
  bool distill = false;
  LoraOptions lora;
  uint64_t seed = 0;

  void Declare(auto& table) {
    DeclareArch(table, arch, ". Default: a model of each Gemma generation, Qwen3.5 and LFM2");
    DeclareLabelType(table, label_type, "Check it as a classifier, with such labels");
    DeclareObjective(table, objective, "Check this loss. Default: sft");
    table.Add("distill", distill, "Check the loss of distillation, from a random teacher",
              {.excludes = {"objective", "label_type"}});
    DeclareSeed(table, seed);
    lora.Declare(table);
    ComputeOptions::Declare(table);
    table.Ignore("seq_len");
  }
};

struct BenchOptions : ParallelOptions {
  std::string arch = "gemma-7m";
  std::optional<DType> base_dtype;
  LoraOptions lora;
  OptimizerOptions optimizer;
  int64_t batch_size = 8;
  int64_t seq_len = 256;
  int64_t steps = 5;
  bool profile = false;
  uint64_t seed = 0;
  std::string cpu_target;

  void Declare(auto& table) {
    DeclareArch(table, arch, "");
    DeclareBaseDType(table, base_dtype);
    table.Group("Timing");
    table.Add("batch_size", batch_size, "Examples in a step", {.range = {1, kMaxBatchSize}});
    DeclareSeqLen(table, seq_len, "The tokens in an example");
    table.Add("steps", steps, "Timed steps, after one to warm up", {.range = {1, kMaxSteps}});
    table.Add("profile", profile, "Also time each op of one step, beside the least it could take");
    DeclareSeed(table, seed);
    lora.Declare(table);
    optimizer.Declare(table);
    ParallelOptions::Declare(table);
    table.Add("cpu_target", cpu_target, "An instruction set, such as AVX2. Default: the CPU's best",
              {.takes = "NAME", .binding = Binding::kPerProcess});
  }
};

}  // namespace lapidary
