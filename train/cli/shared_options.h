#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "ops/backend.h"
#include "ops/distributed/process_group.h"
#include "train/cli/parser.h"
#include "train/memory_plan.h"
#include "util/thread_pool.h"

namespace lapidary {

inline constexpr Range<int64_t> kSeqLenRange = {.min = 1, .max = 1 << 20};
inline constexpr Range<int64_t> kBatchSizeRange = {.min = 1, .max = 1 << 20};
inline constexpr Range<int64_t> kStepsRange = {.min = 1, .max = 1'000'000'000};

// The options that every command takes.
struct SharedOptions {
  explicit SharedOptions(Parser& parser, bool with_dtype = true);

  std::string device = "auto";
  std::string cpu_target;  // Empty for the best. Only bench has an option for it.
  std::optional<DType> dtype;
  std::optional<int64_t> threads;
  uint64_t seed = 0;
  std::optional<int64_t> seq_len;
  bool json = false;
  std::optional<double> rank_timeout;
};

void AddRankOptions(Parser& parser, SharedOptions& options);

void AddModelOption(Parser& parser, std::string& model);
// The next two are for ModelSource::Find.
void AddBaseModelOption(Parser& parser, std::string& base_model);
void AddBaseDTypeOption(Parser& parser, std::optional<DType>& base_dtype, bool has_model = true);
void AddMemoryOptions(Parser& parser, MemoryOptions& options);
void AddArchOption(Parser& parser, std::optional<std::string>& arch, const std::string& fallback);

// What those options select.
struct Runtime {
  explicit Runtime(const SharedOptions& options);

  Communicators communicators() const {
    return {.hosts = ranks, .devices = gpus != nullptr ? *gpus : ranks};
  }

  ProcessGroup& ranks;
  ThreadPool pool;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Communicator> gpus;  // Null for one rank, and on CPUs.
  DType dtype;
};

// Writes a result to stdout, at once.
void Print(std::string_view text);
// The same for a model's text, which must not send commands to a terminal.
void PrintGenerated(std::string_view text);

}  // namespace lapidary
