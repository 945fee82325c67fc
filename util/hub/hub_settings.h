#pragma once

#include <filesystem>
#include <string>

// The environment variables of Hugging Face's own client, read as it reads them.
namespace lapidary {

std::filesystem::path HubCacheFolder();
bool HubIsOffline();
std::string HubEndpoint();  // Without a final slash.
std::string HubToken();     // Empty if there is none, or it is withheld.
bool HubTokenIsWithheld();
double HubStallSeconds();

}  // namespace lapidary
