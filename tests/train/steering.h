#pragma once

#include <cstdio>
#include <functional>

#include "util/io/json.h"
#include "util/job.h"

namespace lapidary::testing {

// Runs work as a job that stops where the test says, and otherwise speaks as the program does.
struct Steering {
  template <typename Work>
  auto Run(const Work& work) const {
    bool is_last = false;
    Callbacks callbacks;
    if (!is_quiet)
      callbacks.on_log = [](std::string_view line) {
        std::fputs((std::string(line) + '\n').c_str(), stderr);
      };
    callbacks.on_step = [&](const Json& metrics) {
      is_last = stop_after && stop_after(metrics["step"]);
    };
    callbacks.should_stop = [&] { return is_last || (should_stop && should_stop()); };
    callbacks.spell_option = FlagOf;
    return Job::Run(callbacks, work);
  }

  std::function<bool(int64_t step)> stop_after;
  std::function<bool()> should_stop;
  bool is_quiet = false;
};

}  // namespace lapidary::testing
