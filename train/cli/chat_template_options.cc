#include "train/cli/chat_template_options.h"

namespace lapidary {

void AddChatTemplateOptions(Parser& parser, ChatTemplateChoice& choice) {
  parser.Text("--chat-template", choice.source, "FILE|default",
              "A Jinja file, or the plain template for base models. Default: the model's own");
}

}  // namespace lapidary
