#pragma once

#include <span>
#include <string>

#include "train/api/commands.h"

namespace lapidary {

using Arguments = std::span<const std::string>;

// Adds --json and --config to a job's options, and sets them all from the arguments and that file.
class Parser {
 public:
  Parser(const Command& command, OptionTable table);
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;

  // Returns false, having set nothing, if the arguments ask for help. Throws UsageError.
  bool Parse(Arguments arguments);
  std::string Help() const;

  bool wants_json() const { return json_; }

 private:
  Command command_;
  OptionTable table_;
  bool json_ = false;
  bool help_ = false;
  std::optional<std::string> config_;
};

}  // namespace lapidary
