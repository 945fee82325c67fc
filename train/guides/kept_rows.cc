#include "train/guides/kept_rows.h"

#include <cstring>
#include <utility>

#include "train/step/shared_work.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/job.h"

namespace lapidary {
namespace {

// Comes before each example's rows in a file, in the machine's byte order.
struct RowsHeader {
  int64_t step = 0;
  int64_t example = 0;
  uint64_t bytes = 0;
  uint64_t checksum = 0;

  uint64_t ChecksumWith(uint64_t key, std::string_view rows) const {
    return Hasher().Add(key).Add(step).Add(example).Add(rows).digest();
  }
};

// Calls visit(header, rows, where the header lies) until that returns false, or the file is torn.
template <typename Visit>
void ForEachKeptExample(const MappedFile& file, const Visit& visit) {
  constexpr size_t kBytesBetweenReleases = size_t{16} << 20;
  const std::string_view text = file.text();
  RowsHeader header;
  for (size_t at = 0, released = 0; text.size() - at >= sizeof header;
       at += sizeof header + header.bytes) {
    std::memcpy(&header, &text[at], sizeof header);
    const std::string_view rows = text.substr(at + sizeof header, header.bytes);
    if (rows.size() < header.bytes || !visit(header, rows, static_cast<int64_t>(at))) return;
    if (at - released < kBytesBetweenReleases) continue;
    file.Release(file.bytes().first(at).subspan(std::exchange(released, at)));
  }
}

}  // namespace

KeptRows::KeptRows(GuideInputs inputs, std::string name, RowSource source, ExamplesOf examples_of,
                   bool may_keep)
    : inputs_(std::move(inputs)),
      name_(std::move(name)),
      source_(std::move(source)),
      examples_of_(std::move(examples_of)),
      may_keep_(may_keep) {}

std::filesystem::path KeptRows::PathOf(int rank) const {
  return inputs_.cache / Format("{}.{}.rows", name_, rank);
}

std::vector<int64_t> KeptRows::NumbersOf(std::span<const Example> examples, int64_t step,
                                         const Batching& batching) const {
  const std::vector<int64_t> draws = inputs_.train.Draws(step, batching);
  const int64_t each = std::ssize(examples) / std::ssize(draws);
  std::vector<int64_t> numbers(examples.size());
  for (int64_t index = 0; index < std::ssize(numbers); ++index)
    numbers[index] = draws[index / each] * each + index % each;
  return numbers;
}

std::vector<Example> KeptRows::Compute(const Learner& learner, int64_t step,
                                       const Batching& batching) {
  std::vector<Example> examples = examples_of_(step, batching);
  const std::span<Example> own = learner.OwnShare(std::span(examples));
  source_(learner, learner.shape().dtype, own);
  if (!own_file_ || step != steps_kept_) return examples;
  const std::vector<int64_t> numbers = NumbersOf(examples, step, batching);
  std::string entries;
  for (const Example& example : own) {
    const std::string& rows = example.guidance.frozen_rows;
    RowsHeader header = {
        .step = step, .example = numbers[&example - examples.data()], .bytes = rows.size()};
    header.checksum = header.ChecksumWith(key_, rows);
    entries.append(reinterpret_cast<const char*>(&header), sizeof header).append(rows);
  }
  own_file_->Write(entries);
  ++steps_kept_;
  return examples;
}

void KeptRows::Open(const Learner& learner, const Batching& batching) {
  const StepShape& shape = learner.shape();
  Hasher hasher;
  hasher.Add(inputs_.request).Add(name_).Add(Name(shape.dtype)).Add(shape.rank_info.ranks);
  key_ = hasher.Add(shape.micro_batch_tokens).Add(shape.seq_len).Add(batching.size).digest();
  const std::filesystem::path path = PathOf(shape.rank_info.rank);
  int64_t kept_bytes = 0;  // The last step that the file has may be torn, so it is done again.
  if (std::filesystem::exists(path)) {
    ForEachKeptExample(MappedFile(path),
                       [&](const RowsHeader& header, std::string_view rows, int64_t at) {
                         if (header.checksum != header.ChecksumWith(key_, rows)) return false;
                         if (std::exchange(steps_kept_, header.step) != header.step)
                           kept_bytes = at;
                         return true;
                       });
  }
  own_file_.emplace(path, kept_bytes);
}

void KeptRows::CatchUp(const Learner& learner, int64_t steps, const Batching& batching) {
  inputs_.ranks.RunWithHeartbeat([&] {
    if (!own_file_) Open(learner, batching);
    while (steps_kept_ < steps && !inputs_.is_interrupted()) {
      if (steps - steps_kept_ > 1)
        ReportProgress(Format("scoring the first epoch again: step {}/{}", steps_kept_, steps));
      Compute(learner, steps_kept_, batching);
    }
    if (steps < inputs_.train.StepsPerEpoch(batching.size) || steps_kept_ < steps) return;
    own_file_->Sync();
    own_file_.reset();  // Other hosts see a file's content once it is closed.
  });
  if (SumOverRanks(inputs_.ranks, steps_kept_ < steps ? 1 : 0) > 0) throw Stopped();
}

void KeptRows::MapAll() {
  for (int rank = 0; rank < inputs_.ranks.rank_info().ranks; ++rank) {
    files_.push_back(std::make_unique<MappedFile>(PathOf(rank)));
    ForEachKeptExample(*files_.back(),
                       [&](const RowsHeader& header, std::string_view rows, int64_t /*at*/) {
                         if (std::ssize(rows_) <= header.example) rows_.resize(header.example + 1);
                         rows_.at(header.example) = rows;
                         return true;
                       });
  }
}

std::vector<Example> KeptRows::Prepare(const Learner& learner, int64_t step, int64_t steps,
                                       const Batching& batching) {
  const int64_t epoch_steps = inputs_.train.StepsPerEpoch(batching.size);
  if (!may_keep_ || steps <= epoch_steps) return Compute(learner, step, batching);
  if (files_.empty()) {
    if (!own_file_ || step >= epoch_steps) CatchUp(learner, std::min(step, epoch_steps), batching);
    if (step < epoch_steps) return Compute(learner, step, batching);
    MapAll();
  }
  std::vector<Example> examples = examples_of_(step, batching);
  const std::vector<int64_t> numbers = NumbersOf(examples, step, batching);
  for (Example& example : learner.OwnShare(std::span(examples))) {
    const int64_t number = numbers[&example - examples.data()];
    Require(number < std::ssize(rows_) && !rows_[number].empty(),
            "something has changed {}: the same command makes it again and resumes",
            PathOf(0).string());
    example.guidance.frozen_rows = rows_[number];
  }
  for (const std::unique_ptr<MappedFile>& file : files_) file->Release(file->bytes());
  return examples;
}

}  // namespace lapidary
