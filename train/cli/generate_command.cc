#include "evals/continuation.h"
#include "train/cli/commands.h"
#include "train/cli/shared_options.h"
#include "util/format.h"
#include "util/io/json.h"

namespace lapidary {

int GenerateCommand(Parser& parser, Arguments arguments) {
  std::string model;
  std::string prompt;
  SamplingOptions options;
  std::optional<DType> base_dtype;
  AddModelOption(parser, model);
  AddBaseDTypeOption(parser, base_dtype);
  parser.Text("--prompt", prompt, "TEXT",
              "The text to continue, without a chat template. Default: none");
  AddSamplingOptions(parser, options,
                     "Default: up to 256, within the length that the model was trained on");
  SharedOptions shared(parser);
  if (!parser.Parse(arguments)) return 0;
  options.seed = shared.seed;
  RefuseUnfinishedRun(model);

  const Runtime runtime(shared);
  std::string text;
  std::string_view unprinted_prompt = prompt;  // Held back until the model has loaded.
  const std::vector<int32_t> ids =
      ContinueText(*runtime.backend, runtime.dtype, ModelSource::Find(model, base_dtype), prompt,
                   options, [&](std::string_view piece) {
                     text += piece;
                     if (!shared.json)
                       PrintGenerated(Format("{}{}", std::exchange(unprinted_prompt, {}), piece));
                   });
  Print(shared.json ? ToJsonLine({{"text", text}, {"token_ids", ids}})
                    : Format("{}\n", unprinted_prompt));
  return 0;
}

}  // namespace lapidary
