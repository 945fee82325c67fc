#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lapidary {

// The file from which `ollama create` makes a model.
struct Modelfile {
  std::string gguf_name;  // A file in the same folder.
  std::optional<std::string> go_template;
  std::string system_prompt;
  std::vector<std::string> stop_strings;
  std::vector<std::pair<std::string, std::string>> parameters;

  // Throws if it cannot name the file. It leaves out a system prompt or a stop string that it
  // cannot quote, for which the template and the file's stop tokens stand in.
  std::string Text() const;
};

}  // namespace lapidary
