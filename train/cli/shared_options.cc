#include "train/cli/shared_options.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <limits>

#include "backprop/presets.h"
#include "evals/checkpoint_model.h"
#include "ops/cpu/backend.h"
#include "ops/cuda/backend.h"
#include "ops/distributed/launch.h"
#include "train/run/agreement.h"
#include "util/error.h"
#include "util/io/file.h"
#include "util/log.h"
#include "util/system.h"

namespace lapidary {
namespace {

ProcessGroup& JoinRanks(const SharedOptions& options) {
  const Launch launch = Launch::Find();
  return launch.ranks > 1 ? JoinMpi(launch, options.rank_timeout.value_or(600))
                          : ProcessGroup::Alone();
}

// Ranks that may run on the same CPUs divide them.
int ChooseThreads(const SharedOptions& options, ProcessGroup& ranks) {
  const uint64_t cpus = CpuSetFingerprint();
  const int64_t sharers = std::ranges::count(ranks.AllGather(cpus), cpus);
  return static_cast<int>(options.threads.value_or(AvailableCpus() / sharers));
}

std::unique_ptr<Communicator> ConnectIfGpus(Backend& backend, ProcessGroup& ranks) {
  const bool is_gpu = backend.Traits().is_gpu;
  RequireAgreement(ranks, {{"--device", is_gpu ? "cuda" : "cpu"}});
  return is_gpu && ranks.rank_info().ranks > 1 ? ConnectGpus(backend, ranks) : nullptr;
}

std::unique_ptr<Backend> ChooseBackend(const SharedOptions& options, ThreadPool& pool,
                                       const RankInfo& rank_info) {
  const std::string& device = options.device;
  if (device == "cuda" || (device == "auto" && HasGpu())) {
    try {
      return MakeCudaBackend(rank_info.local_rank);
    } catch (const Error& error) {
      // One rank cannot turn to the CPU while the others have GPUs.
      Require(device == "auto" && rank_info.ranks == 1, "--device {}: {}", device, error.what());
      Log("using the CPU, because the GPU cannot be used: {}", error.what());
    }
  }
  return MakeCpuBackend(pool, options.cpu_target);
}

}  // namespace

SharedOptions::SharedOptions(Parser& parser, bool with_dtype) {
  parser.Choice("--device", device, {{"auto", "auto"}, {"cpu", "cpu"}, {"cuda", "cuda"}},
                "Where to compute; auto is the GPU where there is one");
  if (with_dtype) {
    parser.Choice("--dtype", dtype,
                  {{"auto", std::nullopt}, {"bf16", DType::kBF16}, {"fp32", DType::kF32}},
                  "The type of matmul inputs; auto is bf16 where the hardware multiplies it");
  }
  parser.Integer("--threads", threads, {.min = 1, .max = 1024}, "Default: all available CPUs");
  parser.Integer("--seed", seed, {.min = 0, .max = std::numeric_limits<int64_t>::max()},
                 "Decides every random choice. Default: 0");
  parser.Integer("--seq-len", seq_len, kSeqLenRange, "The most tokens in an example");
  parser.Flag("--json", json, "Print the result as JSON, and nothing else, on stdout");
}

void AddRankOptions(Parser& parser, SharedOptions& options) {
  parser.Real(
      "--rank-timeout", options.rank_timeout, {.min = 0.1, .max = 1e6},
      "Under mpirun or srun, the seconds after which a silent rank ends the job. Default: 600");
}

void AddModelOption(Parser& parser, std::string& model) {
  parser.Text("--model", model, "DIR|HUB_ID",
              "A model or an adapter: its folder, its Hugging Face id, or a run's checkpoint");
  parser.Required("--model");
}

void AddBaseModelOption(Parser& parser, std::string& base_model) {
  parser.Text("--base-model", base_model, "DIR|HUB_ID",
              "The model under an adapter. Default: the one that the adapter names");
}

void AddBaseDTypeOption(Parser& parser, std::optional<DType>& base_dtype, bool has_model) {
  std::vector<std::pair<std::string, std::optional<DType>>> choices = {
      {"q8_0", DType::kQ8_0}, {"q4_0", DType::kQ4_0}, {"nf4", DType::kNF4}};
  if (has_model) choices.emplace_back("none", DType::kF32);
  parser.Choice(
      "--base-dtype", base_dtype, choices,
      Format("Compress the frozen weights to 8.5 or 4.5 bits each. Default: {}",
             has_model ? "as an adapter was trained, or else none" : "they have --dtype"));
}

void AddMemoryOptions(Parser& parser, MemoryOptions& options) {
  parser.Integer("--micro-batch-tokens", options.micro_batch_tokens, {.min = 1, .max = 1 << 22},
                 "Tokens computed at once; affects memory, not the batch. Default: what fits");
  parser.Choice(
      "--recompute", options.recompute, {{"auto", std::nullopt}, {"on", true}, {"off", false}},
      "Compute activations again instead of keeping them; auto does so if memory is short");
}

void AddArchOption(Parser& parser, std::optional<std::string>& arch, const std::string& fallback) {
  std::string presets;
  for (const std::string& name : PresetNames()) presets += name + ", ";
  parser.Text("--arch", arch, "PRESET|DIR",
              Format("The model's shape: {}or a folder with a config.json. {}", presets, fallback));
}

Runtime::Runtime(const SharedOptions& options)
    : ranks(JoinRanks(options)),
      pool(ChooseThreads(options, ranks)),
      backend(ChooseBackend(options, pool, ranks.rank_info())),
      gpus(ConnectIfGpus(*backend, ranks)),
      dtype(options.dtype.value_or(backend->Traits().preferred_dtype)) {}

void Print(std::string_view text) {
  if (text.empty() || is_silent) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    FailOnFile("write to", "stdout");
  }
}

void PrintGenerated(std::string_view text) {
  Print(isatty(STDOUT_FILENO) != 0 ? ForTerminal(text) : std::string(text));
}

}  // namespace lapidary
