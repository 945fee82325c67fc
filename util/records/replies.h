#pragma once

#include <cstdint>

namespace lapidary {

// Which of a record's replies a job reads.
enum class Replies : uint8_t {
  kGood,      // The one to imitate. A rejected one is left out.
  kPaired,    // A chosen and a rejected one.
  kJudged,    // One with a verdict, or such a pair.
  kToSample,  // None is needed, since the model writes its own. One that is there is the answer.
};

}  // namespace lapidary
