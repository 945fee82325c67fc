#include "train/cli/chat_template_options.h"

namespace lapidary {

void AddChatTemplateOptions(Parser& parser, ChatTemplateChoice& choice) {
  parser.Text("--chat-template", choice.source, "FILE|default",
              "A Jinja file, or the plain template for base models. Default: the model's own");
  parser.Text(
      "--chat-template-kwargs", choice.arguments, "JSON",
      R"(The template's arguments, such as '{"enable_thinking": false}'. Default: as trained)");
}

}  // namespace lapidary
