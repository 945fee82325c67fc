#include "train/hf_export.h"

#include <sys/stat.h>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "train/data/text_codec.h"
#include "util/error.h"
#include "util/io/staging_folder.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

dev_t DeviceOf(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) FailOnFile("read", path);
  return status.st_dev;
}

// The real place of --out, which one rename must be able to fill.
fs::path ResolveTarget(const fs::path& out) {
  fs::path target = fs::weakly_canonical(fs::absolute(out));
  if (!target.has_filename()) target = target.parent_path();
  if (!fs::exists(fs::symlink_status(target))) return target;
  Require(fs::is_directory(target) && fs::is_empty(target),
          "--out {} already exists: name a new or empty folder", out.string());
  Require(!fs::equivalent(target, ".") && DeviceOf(target) == DeviceOf(target.parent_path()),
          "--out {} is the current folder or a mount point: name a new folder inside it",
          out.string());
  return target;
}

}  // namespace

ExportReport ExportForTransformers(Backend& backend, ThreadPool& pool, const ModelSource& source,
                                   const ExportOptions& options) {
  Require<UsageError>(!IsBlock(options.dtype), "--dtype {} needs --format gguf",
                      Name(options.dtype));
  const fs::path target = ResolveTarget(options.out);
  const StagingFolder staging(target);
  const fs::path& staged = staging.path();
  if (fs::exists(target)) fs::permissions(staged, fs::status(target).permissions());

  const auto write = [&](Context& context, std::span<const Parameter> parameters) {
    SaveHfWeights(context, source.config, parameters, options.dtype, staged);
    CopyTextFiles(source, staged);
    WriteTunedHfConfig(source.config, options.dtype, source.generation_folder(), staged);
  };
  const auto read_weights = [&](Context& context, const Model& model) {
    LoadHfWeights(context, model.config(), model.parameters(), staged);
  };
  ExportReport report =
      ExportAndCheck(backend, pool, source, options,
                     {.context_length = source.config.max_positions,
                      .rounding = [&](const Parameter&) { return Rounding{options.dtype}; },
                      .write = write,
                      .read_config = [&] { return ReadHfModelConfig(staged); },
                      .read_weights = read_weights});
  Rename(staged, target);
  return report;
}

}  // namespace lapidary
