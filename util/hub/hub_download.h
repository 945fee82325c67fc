#pragma once

#include <filesystem>

#include "util/hub/hub_client.h"

namespace lapidary {

// The file takes the name `destination` only after its checksum has matched. Until then its name
// ends in .incomplete, and a later call continues it. The caller keeps other processes away.
void DownloadHubFile(HubClient& client, const HubFile& file,
                     const std::filesystem::path& destination);

}  // namespace lapidary
