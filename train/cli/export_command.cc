#include "train/cli/commands.h"
#include "train/cli/shared_options.h"
#include "train/export/gguf_export.h"
#include "train/export/hf_export.h"
#include "util/error.h"
#include "util/io/json.h"
#include "util/log.h"

namespace lapidary {
namespace {

std::string Describe(const ExportReport& report) {
  std::string text = Format(
      "compared on      {} tokens\nKL divergence    {:.2g} nats a token\nsame top token   "
      "{:.1f}%\n",
      report.exported.tokens, report.exported.kl, 100 * report.exported.top_agreement);
  if (report.base) {
    text += Format("without adapter  {:.2g} nats, {:.1f}%\n", report.base->kl,
                   100 * report.base->top_agreement);
  }
  return text;
}

Json ToJson(const ExportReport& report) {
  Json json = {{"tokens", report.exported.tokens},
               {"kl_divergence", report.exported.kl},
               {"top_token_agreement", report.exported.top_agreement},
               {"warnings", report.warnings}};
  if (report.base) {
    json["base_kl_divergence"] = report.base->kl;
    json["base_top_token_agreement"] = report.base->top_agreement;
  }
  return json;
}

}  // namespace

int ExportCommand(Parser& parser, Arguments arguments) {
  std::string model;
  std::string base_model;
  std::optional<std::string> format;
  ExportOptions options;
  AddModelOption(parser, model);
  AddBaseModelOption(parser, base_model);
  parser.Choice(
      "--format", format, {{"hf", "hf"}, {"gguf", "gguf"}, {"adapter", "adapter"}},
      "hf is a folder for transformers, gguf a file for llama.cpp and Ollama, and adapter "
      "a folder for PEFT with the adapter alone. Default: gguf if --out ends in .gguf");
  parser.Text("--out", options.out, "PATH", "A new or empty folder, or for gguf a new file");
  parser.Required("--out");
  parser.Choice("--dtype", options.dtype,
                {{"f32", DType::kF32},
                 {"f16", DType::kF16},
                 {"bf16", DType::kBF16},
                 {"q8_0", DType::kQ8_0},
                 {"q4_0", DType::kQ4_0},
                 {"fp32", DType::kF32},
                 {"fp16", DType::kF16}},
                "The type of the weights; q8_0 and q4_0 are for gguf. Default: f32, which rounds "
                "none of a fine-tune away");
  parser.Paths("--data", options.data,
               "Compare the export with the model on these. Default: the model's own samples");
  SharedOptions shared(parser, /*with_dtype=*/false);
  if (!parser.Parse(arguments)) return 0;
  Require<UsageError>(!options.out.empty(), "--out is empty: name a folder or a file");
  const bool is_gguf = format ? format == "gguf" : options.out.extension() == ".gguf";
  options.seed = shared.seed;

  if (format == "adapter") {
    Require<UsageError>(
        options.dtype == DType::kF32 && options.data.empty() && base_model.empty(),
        "--format adapter copies the adapter as it is: leave out --dtype, --data and --base-model");
    ExportAdapter(ModelSource::Find(model), options.out);
    Log("saved the adapter in {}", options.out.string());
    if (shared.json) Print(ToJsonLine({{"out", options.out.string()}}));
    return 0;
  }

  if (shared.device == "auto") shared.device = "cpu";  // It has more memory, and the work is small.
  Runtime runtime(shared);
  const ExportReport report = (is_gguf ? ExportGguf : ExportForTransformers)(
      *runtime.backend, runtime.pool, ModelSource::Find(model, {}, base_model), options);
  Json json = ToJson(report);
  json["out"] = options.out.string();
  Log("saved the model in {}, and read it back", options.out.string());
  if (is_gguf) {
    json["modelfile"] = ModelfilePath(options.out).string();
    Log("for Ollama: ollama create NAME -f {}", ModelfilePath(options.out).string());
  }
  Print(shared.json ? ToJsonLine(json) : Describe(report));
  for (const std::string& warning : report.warnings) Log("warning: {}", warning);
  return 0;
}

}  // namespace lapidary
