#include "train/cli/commands.h"
#include "train/cli/shared_options.h"
#include "train/hf_export.h"
#include "util/error.h"
#include "util/io/json.h"
#include "util/log.h"

namespace lapidary {

int ExportCommand(Parser& parser, Arguments arguments) {
  std::string model;
  std::string format = "hf";
  std::filesystem::path out;
  DType dtype = DType::kF32;
  AddModelOption(parser, model);
  parser.Choice("--format", format, {{"hf", "hf"}},
                "hf is a folder for transformers, with any adapter merged in");
  parser.Text("--out", out, "DIR", "A new or empty folder");
  parser.Required("--out");
  parser.Choice("--dtype", dtype,
                {{"fp32", DType::kF32},
                 {"bf16", DType::kBF16},
                 {"fp16", DType::kF16},
                 {"f32", DType::kF32},
                 {"f16", DType::kF16}},
                "The type of the weights. Default: fp32, which rounds none of a fine-tune away");
  SharedOptions shared(parser, /*with_dtype=*/false);
  if (!parser.Parse(arguments)) return 0;
  Require<UsageError>(!out.empty(), "--out is empty: name a folder");
  RefuseUnfinishedRun(model);

  if (shared.device == "auto") shared.device = "cpu";  // It has more memory, and the work is small.
  const Runtime runtime(shared);
  ExportForTransformers(*runtime.backend, ModelSource::Find(model), dtype, out);
  Log("saved the model in {}", out.string());
  if (shared.json) Print(ToJsonLine({{"out", out.string()}}));
  return 0;
}

}  // namespace lapidary
