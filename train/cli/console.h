#pragma once

#include <string_view>

#include "train/api/lapidary.h"

namespace lapidary {

// Results go to stdout, and all else to stderr, where a terminal has one line for progress.
class Console {
 public:
  // Of a job's processes, all but one are silent, so that each thing is said once.
  explicit Console(bool is_silent) : is_silent_(is_silent) {}

  // They log here, and name options by their flags.
  Callbacks callbacks();

  void Say(std::string_view line);
  // Even if it is silent.
  void Complain(std::string_view line);

  // At once. These throw if stdout cannot be written.
  void Print(std::string_view text) const;
  // A model's text must not send commands to a terminal.
  void PrintGenerated(std::string_view text) const;
  // An array has a line for each item.
  void PrintJson(const Json& json) const;

 private:
  void Redraw(std::string_view status);

  bool is_silent_;
  bool shows_status_ = false;
};

}  // namespace lapidary
