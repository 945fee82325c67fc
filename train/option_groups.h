#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "backprop/config.h"
#include "backprop/objectives/objective_kind.h"
#include "util/option_table.h"

// The options that several jobs share. Each struct is passed down whole, and its Declare says what
// its members mean, to the reader and to an OptionTable. What is left unset is chosen by the job.
namespace lapidary {

inline constexpr int64_t kMaxSeqLen = 1 << 20;
inline constexpr int64_t kMaxBatchSize = 1 << 20;
inline constexpr int64_t kMaxSteps = 1'000'000'000;
inline constexpr int64_t kMaxDecodedAtOnce = 4096;

void DeclareSeed(auto& table, uint64_t& seed) {
  table.Add("seed", seed, "Decides every random choice",
            {.range = {0}, .is_always_recorded = true});
}

void DeclareSeqLen(auto& table, auto& seq_len, const std::string& help) {
  table.Add("seq_len", seq_len, help, {.range = {1, kMaxSeqLen}});
}

void DeclareLabelType(auto& table, std::optional<ClassifierKind>& type, const std::string& help) {
  table.Add("label_type", type,
            {ClassifierKind::kOneLabel, ClassifierKind::kSeveralLabels, ClassifierKind::kNumber},
            help);
}

struct DataOptions {
  std::vector<std::filesystem::path> paths;
  std::vector<std::filesystem::path> val_data;
  std::optional<double> val_fraction;
  bool parse_special = false;
  bool score_prompts = false;
  std::string prompt_column;
  std::string response_column;
  std::string text_column;
  std::string label_column;
  std::string label_separator;
  std::optional<ClassifierKind> label_type;
  std::vector<std::string> exclude;
  std::string document_separator;
  bool as_text = false;
  bool skip_bad = false;
  bool allow_changed_data = false;

  void Declare(auto& table, bool is_required = true) {
    table.Group("Data");
    table.Add("data", paths,
              "Files of text, JSONL, JSON, CSV, TSV, Parquet, Arrow or .xlsx, or folders of them",
              {.takes = "PATH", .binding = Binding::kByContent, .is_required = is_required});
    table.Add("prompt_column", prompt_column,
              "The column with the prompts. Default: recognised by its name",
              {.takes = "NAME", .binding = Binding::kByContent});
    table.Add("response_column", response_column,
              "The column with the replies. Default: recognised by its name",
              {.takes = "NAME", .binding = Binding::kByContent});
    table.Add("text_column", text_column, "Use this column alone, as plain text",
              {.takes = "NAME",
               .excludes = {"prompt_column", "response_column"},
               .binding = Binding::kByContent});
    table.Add("exclude", exclude,
              "Files and folders to leave out, by name, path or a pattern such as '*.log'",
              {.takes = "NAME", .binding = Binding::kByContent});
    table.Add("skip_bad", skip_bad,
              "Leave out and count the records and files that cannot be read, instead of stopping",
              {.binding = Binding::kByContent});
    table.Add("document_separator", document_separator,
              "Divide running text into documents at this, such as '<|endoftext|>' or '\\n\\n'",
              {.takes = "TEXT", .binding = Binding::kByContent});
    table.Add("as_text", as_text, "Read JSON, CSV and TSV files as running text too",
              {.binding = Binding::kByContent});
    table.Add("score_prompts", score_prompts, "Score every token of a chat, not only the replies",
              {.is_always_recorded = true});
    table.Add("parse_special", parse_special,
              "Read control strings such as <eos> in the data as control tokens",
              {.is_always_recorded = true});
  }

  // Those of a classifier's data.
  void DeclareLabels(auto& table, bool trains) {
    table.Group("Classification");
    table.Add("label_column", label_column,
              trains
                  ? "Train a classifier, which gives this column from the text in --prompt-column"
                  : "The column with a classifier's right answers. Default: the run's",
              {.takes = "NAME",
               .excludes = {"response_column", "text_column"},
               .binding = Binding::kByContent});
    table.Add("label_separator", label_separator,
              "What divides a cell into several labels, such as ','",
              {.takes = "TEXT", .binding = Binding::kByContent});
    if (trains) {
      DeclareLabelType(
          table, label_type,
          "Whether a record has one label, several, or a number. Default: by the column's values");
    }
  }

  // Those that only a run has.
  void DeclareForRun(auto& table) {
    table.Group("Data");
    table.Add("allow_changed_data", allow_changed_data,
              "Resume the run even if its data, or the way that is read, has changed",
              {.binding = Binding::kPerProcess});
    table.Group("Validation");
    table.Add("val_data", val_data, "Validate on these instead of held-out data",
              {.takes = "PATH", .excludes = {"val_fraction"}, .binding = Binding::kByContent});
    table.Add("val_fraction", val_fraction,
              "The share of the data to hold out; 0 for none. Default: 0.1, less of a large corpus",
              {.range = {0, 0.99}, .binding = Binding::kByContent});
  }
};

struct ChatTemplateChoice {
  std::optional<std::string> source;
  std::optional<std::string> arguments;
  bool omits_system_prompt = false;  // No option. The one that an export has in its template.

  bool is_given() const { return source || arguments; }

  void Declare(auto& table) {
    table.Group("Chats");
    table.Add("chat_template", source,
              "A Jinja file, or the plain template for base models. Default: the model's own",
              {.takes = "FILE|default", .binding = Binding::kByContent});
    table.Add(
        "chat_template_kwargs", arguments,
        R"(The template's arguments, such as '{"enable_thinking": false}'. Default: as trained)",
        {.takes = "JSON", .binding = Binding::kByContent});
  }
};

enum class TaskKind : uint8_t { kChoice, kMatch };
constexpr std::string_view Name(TaskKind kind) {
  return kind == TaskKind::kChoice ? "choice" : "match";
}

struct TaskOptions {
  std::optional<TaskKind> kind;  // By default, choice if the first record has choices.
  std::vector<std::filesystem::path> paths;
  std::optional<std::filesystem::path> labels;
  std::optional<std::string> pattern;
  std::optional<int64_t> limit;
  std::optional<int64_t> max_tokens;
  std::optional<int64_t> batch_size;

  bool has_settings() const { return kind || labels || pattern || limit || max_tokens; }

  // In a run, the task has data of its own, and the names that training also has are longer.
  void Declare(auto& table, bool is_in_run) {
    const std::string prefix = is_in_run ? "task_" : "";
    table.Group("Task");
    if (is_in_run) {
      table.Add("task_data", paths,
                "Questions to ask at each validation. Default: held-out chats that have labels, "
                "JSON or calls as replies",
                {.takes = "PATH", .binding = Binding::kPerProcess});
    }
    table.Add("task", kind, {TaskKind::kChoice, TaskKind::kMatch},
              "Measure accuracy: of the likeliest choice, or of a reply that must match the answer",
              {.binding = Binding::kResumable});
    table.Add("labels", labels,
              "The right choices, one on each line. Default: the records', or NAME-labels.lst",
              {.takes = "FILE", .binding = Binding::kPerProcess});
    table.Add("pattern", pattern,
              "Compare only the last match in the reply and in the answer, or its group",
              {.takes = "REGEX", .binding = Binding::kResumable});
    table.Add(prefix + "limit", limit, "Ask only a seeded sample of so many questions",
              {.range = {1, INT32_MAX}, .binding = Binding::kResumable});
    table.Add(prefix + "max_tokens", max_tokens,
              "The most tokens in a reply. Default: enough for the answers, and for reasoning",
              {.range = {1, kMaxSeqLen}, .binding = Binding::kResumable});
    if (!is_in_run) {
      table.Add("batch_size", batch_size, "A task's sequences at once. Default: by their length",
                {.range = {1, kMaxDecodedAtOnce}});
    }
  }
};

struct TeacherOptions {
  std::optional<std::string> model;
  std::optional<double> weight;
  std::optional<double> temperature;
  std::optional<DType> dtype;

  void Declare(auto& table) {
    table.Group("Distillation");
    table.Add("teacher", model,
              "Also learn this model's probabilities. It needs the same tokenizer",
              {.takes = "DIR|HUB_ID", .binding = Binding::kByContent});
    table.Add("teacher_weight", weight,
              "The share of the loss that the teacher decides, rather than the data. Default: 0.5",
              {.range = {0, 1}});
    table.Add("teacher_temperature", temperature,
              "Divides both models' logits where they are compared. Default: 1",
              {.range = {0.01, 100}});
    table.Add("teacher_dtype", dtype, {DType::kQ8_0, DType::kQ4_0, DType::kNF4},
              "Compress the teacher's weights to 8.5 or 4.5 bits each");
  }
};

// A reward for GRPO that the caller computes.
struct Reward {
  std::string name;  // For the run's figures. A resume must have the same names and weights.
  // A finite number for each of the replies to one record's prompt. The record has all its columns.
  std::function<std::vector<double>(const nlohmann::ordered_json& record,
                                    std::span<const std::string> replies)>
      score;
  double weight = 1;
};

void DeclareObjective(auto& table, std::optional<ObjectiveKind>& kind, const std::string& help) {
  using enum ObjectiveKind;
  table.Add("objective", kind, {kSft, kDpo, kOrpo, kSimpo, kKto, kGrpo}, help,
            {.binding = Binding::kByContent});
}

struct ObjectiveOptions {
  std::optional<ObjectiveKind> kind;
  std::optional<double> beta;
  std::optional<double> margin;
  std::optional<std::string> reference;
  std::vector<std::string> rewards;
  std::vector<Reward> reward_functions;  // No option. They are added to those.
  std::optional<int64_t> replies;
  std::optional<int64_t> reply_tokens;
  std::optional<double> temperature;

  void Declare(auto& table) {
    table.Group("Preferences and rewards");
    DeclareObjective(table, kind,
                     "What to learn from. Default: dpo for pairs of replies, kto for judged "
                     "replies, and otherwise sft");
    table.Add("beta", beta,
              "Scales the preference, or for grpo the penalty for leaving the reference. Default: "
              "0.1, but 2.5 for simpo and 0 for grpo",
              {.range = {0, 1e3}});
    table.Add("margin", margin,
              "By how much simpo wants the chosen reply's reward to lead. Default: 0.55 times beta",
              {.range = {0, 1e3}});
    table.Add(
        "reference", reference,
        "The model that dpo, kto and grpo measure change from. Default: the model as it starts",
        {.takes = "DIR|HUB_ID", .binding = Binding::kByContent});
    table.Add("reward", rewards,
              "What grpo rewards: any of match (with the record's answer), pattern and json. "
              "Default: match",
              {.takes = "NAME"});
    table.Add("replies", replies, "How many grpo samples for each prompt. Default: 8",
              {.range = {2, 1024}});
    table.Add("reply_tokens", reply_tokens,
              "The most tokens in a sampled reply. Default: enough for the answers, or else 256",
              {.range = {1, kMaxSeqLen}});
    table.Add("temperature", temperature, "At which grpo samples. Default: 1",
              {.range = {0.01, 100}});
  }
};

struct OptimizerOptions {
  // Muon is for the hidden matrices, and leaves the tables, their rows and the vectors to AdamW.
  enum class Rule : uint8_t { kAdamW, kMuon, kSgd };
  friend constexpr std::string_view Name(Rule of) {
    if (of == Rule::kAdamW) return "adamw";
    return of == Rule::kMuon ? "muon" : "sgd";
  }

  Rule rule = Rule::kAdamW;
  int bits = 32;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.95;
  double vector_lr_scale = 1;  // No option. The rate of norms and biases, over that of the rest.
  double score_lr_scale = 1;   // No option. That of a classifier's head.

  void Declare(auto& table) {
    table.Group("Optimizer");
    table.Add("optimizer", rule, {Rule::kAdamW, Rule::kMuon, Rule::kSgd},
              "How gradients become updates", {.is_always_recorded = true});
    table.Add("optimizer_bits", bits, {32, 8}, "For each element of the optimizer's moments");
    table.Add("adam_beta1", adam_beta1, "The share of AdamW's mean gradient that each step keeps",
              {.range = {0, 0.999999}});
    table.Add("adam_beta2", adam_beta2, "The same share of its mean squared gradient",
              {.range = {0, 0.999999}});
  }
};

struct HyperparameterOptions {
  std::optional<int64_t> seq_len;
  std::optional<int64_t> batch_size;
  std::optional<int64_t> steps;
  std::optional<double> epochs;
  std::optional<double> minutes;
  std::optional<int64_t> warmup_steps;
  std::optional<double> lr;
  std::optional<double> weight_decay;
  std::optional<double> grad_clip;
  std::optional<double> dropout;
  std::optional<std::string> schedule;
  OptimizerOptions optimizer;
  uint64_t seed = 0;

  void Declare(auto& table) {
    table.Group("Training");
    table.Add("steps", steps, "Optimizer steps",
              {.range = {1, kMaxSteps}, .excludes = {"epochs"}, .binding = Binding::kResumable});
    table.Add("epochs", epochs,
              "Passes over the data. Default: several of a small corpus, one of a large",
              {.range = {1e-6, 1e6}, .binding = Binding::kResumable});
    table.Add("minutes", minutes,
              "Size the run so that it ends, saved, in about this time on this machine",
              {.range = {1e-3, 1e6}, .excludes = {"steps", "epochs"}});
    table.Add("batch_size", batch_size,
              "Records, or windows of text, in a step. Default: by the size of the data",
              {.range = {1, kMaxBatchSize}});
    DeclareSeqLen(table, seq_len,
                  "The most tokens in an example. Default: by the data and the model");
    table.Add("dropout", dropout,
              "On the embedding and each branch. Default: 0, unless minutes allow many epochs",
              {.range = {0, 0.99}});
    DeclareSeed(table, seed);
    table.Group("Optimizer");
    table.Add("lr", lr, "The peak learning rate. Default: by the model's width",
              {.range = {0, 1e6}});
    table.Add(
        "schedule", schedule, {"constant", "linear", "cosine", "wsd"},
        "The rate after the warm-up. Default: wsd (constant, then falling); linear to fine-tune");
    table.Add("warmup_steps", warmup_steps,
              "Steps in which the rate rises to its peak. Default: a twentieth of the steps",
              {.range = {0, kMaxSteps}});
    table.Add("weight_decay", weight_decay,
              "Decoupled, and not applied to norms. Default: by the epochs; 0 to fine-tune",
              {.range = {0, 1e3}});
    table.Add("grad_clip", grad_clip, "The largest gradient norm; 0 for no limit. Default: 1",
              {.range = {0, 1e12}});
    optimizer.Declare(table);
  }
};

struct LoraOptions {
  std::optional<int64_t> rank;
  std::optional<double> alpha;
  std::optional<double> dropout;
  std::vector<std::string> targets;

  // An adapter whose training goes on has its own values, so a run records those that it ends up
  // with.
  void Declare(auto& table) {
    table.Group("LoRA");
    table.Add("lora_rank", rank,
              "Train only low-rank adapters, of this rank. Default: every weight is trained",
              {.range = {0, LoraConfig::kMaxRank}, .binding = Binding::kByContent});
    table.Add("lora_alpha", alpha, "Adapters are scaled by alpha / rank. Default: 32",
              {.range = {1e-6, 1e6}, .binding = Binding::kByContent});
    table.Add("lora_dropout", dropout, "Dropout on the adapters' input. Default: 0",
              {.range = {0, 0.99}, .binding = Binding::kByContent});
    table.Add("lora_targets", targets,
              "The layers to adapt, such as q_proj v_proj. Default: those of attention and the "
              "feed-forward",
              {.takes = "NAME", .binding = Binding::kByContent});
  }
};

// Nothing here changes the weights that a step ends with.
struct LoopOptions {
  std::optional<int64_t> save_every;
  std::optional<int64_t> eval_every;
  std::optional<int64_t> early_stopping;

  void Declare(auto& table) {
    table.Group("Validation");
    table.Add("eval_every", eval_every,
              "Steps between validations; 0 for only at the end. Default: a fifth of the run",
              {.range = {0, kMaxSteps}, .binding = Binding::kResumable});
    table.Add("early_stopping", early_stopping,
              "End the run after this many validations in a row without a new best",
              {.range = {1, 1000}, .binding = Binding::kResumable});
    table.Group("Output");
    table.Add("save_every", save_every,
              "Steps between checkpoints; 0 for only at the end. Default: five minutes",
              {.range = {0, kMaxSteps}, .binding = Binding::kResumable});
  }
};

struct MemoryOptions {
  std::optional<int64_t> micro_batch_tokens;
  std::optional<bool> recompute;
  // These two are for callers of ChooseMemoryPlan.
  std::optional<int64_t> limit;  // In bytes. By default, what the device has free.
  bool pretrained = false;       // Then a preset is no remedy.

  void Declare(auto& table) {
    table.Group("Hardware");
    table.Add("micro_batch_tokens", micro_batch_tokens,
              "Tokens computed at once; affects memory, not the batch. Default: what fits",
              {.range = {1, 1 << 22}, .binding = Binding::kPerProcess});
    table.Add("recompute", recompute, {{"auto", std::nullopt}, {"on", true}, {"off", false}},
              "Compute activations again instead of keeping them; auto does so if memory is short",
              {.binding = Binding::kPerProcess});
  }
};

// What "auto" comes to may differ between ranks, so they compare that instead of these.
struct DeviceOptions {
  std::string device = "auto";
  std::optional<int64_t> threads;

  void Declare(auto& table) {
    table.Group("Hardware");
    table.Add("device", device, {"auto", "cpu", "cuda"},
              "Where to compute; auto is the GPU where there is one",
              {.binding = Binding::kPerProcess});
    table.Add("threads", threads, "CPU threads. Default: one for each available CPU",
              {.range = {1, 1024}, .binding = Binding::kPerProcess});
  }
};

struct ComputeOptions : DeviceOptions {
  std::optional<DType> dtype;

  void Declare(auto& table) {
    DeviceOptions::Declare(table);
    table.Add("dtype", dtype,
              {{"auto", std::nullopt}, DType::kBF16, DType::kF32, DType::kInt16, DType::kInt8},
              "The type of matmul inputs; auto is the fastest that is as accurate as bf16, and "
              "int8 is faster but coarser",
              {.binding = Binding::kPerProcess});
  }
};

// For the jobs that a launcher's processes share.
struct ParallelOptions : ComputeOptions {
  double rank_timeout = 600;
  MemoryOptions memory;

  void Declare(auto& table) {
    ComputeOptions::Declare(table);
    memory.Declare(table);
    table.Add("rank_timeout", rank_timeout,
              "Under mpirun or srun, the seconds after which a silent rank ends the job",
              {.range = {0.1, 1e6}, .binding = Binding::kPerProcess});
  }
};

// How scored tokens are shown in an example's text.
enum class Marking : uint8_t { kBrackets, kColour };

}  // namespace lapidary
