#pragma once

#include <string>
#include <string_view>

#include "ops/distributed/process_group.h"
#include "util/io/json.h"
#include "util/option_table.h"

namespace lapidary {

// The words of "--lr was 1 and is now 2; --arch has changed".
struct Wording {
  std::string_view first = "was";
  std::string_view second = "and is now";
  std::string_view differs = "has changed";
};

// Says how two objects of options differ.
std::string Differences(const Json& first, const Json& second, const Wording& wording = {});

// These two are keyed by flag, as a run's record is. The first has those that a resume must repeat.
// It leaves out what has its default, as does the record of a run from before that option.
Json OptionsToRecord(const OptionTable& table);
Json OptionsOfAllRanks(const OptionTable& table);

// Collective: throws on every rank unless all have the same options.
void RequireAgreement(ProcessGroup& ranks, const Json& options);

// Collective: the main rank's value.
Json FromMainRank(ProcessGroup& ranks, const Json& value);

}  // namespace lapidary
