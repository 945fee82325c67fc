#include "tests/support/cuda/nccl_double.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <functional>
#include <optional>
#include <thread>
#include <utility>

#include "ops/cuda/nccl_library.h"
#include "tests/support/cuda/emulator.h"
#include "tests/support/cuda/mailbox.h"
#include "tests/support/cuda/nccl_group.h"
#include "util/error.h"
#include "util/io/temporary_folders.h"

struct ncclComm {  // NOLINT(readability-identifier-naming): the library's name.
  lapidary::emulator::Mailbox mailbox;
  std::vector<int> neighbours;  // The ranks on this host.
  ncclResult_t status = ncclSuccess;
  std::function<ncclResult_t()> progress;  // Gives the next status, while that is ncclInProgress.
  int polls = 0;
  int64_t groups_started = 0;
  int64_t groups_done = 0;
  bool finalized = false;
  std::atomic<bool> ended = false;  // Any thread may end it.
};

namespace lapidary::emulator {
namespace {

NcclBehavior behavior;
int64_t groups = 0;
int64_t collectives = 0;
std::atomic<int64_t> destroyed = 0;
std::atomic<int64_t> aborted = 0;
std::string last_error;

struct OpenGroup {
  NcclGroup group;
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  ncclResult_t failure = ncclSuccess;
};
std::optional<OpenGroup> open_group;

void Rule(bool kept, const char* rule) { Require(kept, "NCCL: {}", rule); }

ncclResult_t Refuse(ncclResult_t status, std::string reason) {
  last_error = std::move(reason);
  return status;
}

void RequireAlive(ncclComm_t communicator) {
  Rule(communicator != nullptr && !communicator->ended,
       "the communicator has been aborted or destroyed");
}

ncclResult_t Poll(ncclComm_t communicator, ncclResult_t* status) {
  RequireAlive(communicator);
  if (behavior.async_error != ncclSuccess) communicator->status = behavior.async_error;
  if (communicator->status == ncclInProgress && ++communicator->polls > 1) {
    communicator->status = communicator->progress();
  }
  *status = communicator->status;
  return ncclSuccess;
}

ncclResult_t Readiness(ncclComm_t communicator) {
  RequireAlive(communicator);
  if (communicator->status != ncclInProgress) return communicator->status;
  return Refuse(ncclInvalidArgument, "the communicator's previous call is still in progress");
}

ncclResult_t Begin(ncclComm_t communicator, std::function<ncclResult_t()> progress) {
  communicator->progress = std::move(progress);
  communicator->polls = 0;
  return communicator->status = ncclInProgress;
}

ncclResult_t GetUniqueId(ncclUniqueId* id) {
  static std::deque<ScratchFolder> folders;
  const std::string path = folders.emplace_back().path();
  Require(path.size() < sizeof(id->internal), "TMPDIR is too long for the NCCL double");
  *id = {};
  path.copy(id->internal, path.size());
  return ncclSuccess;
}

// Each rank has posted its host and its GPU.
ncclResult_t Join(ncclComm& communicator, const std::string& host) {
  const Mailbox& mailbox = communicator.mailbox;
  const auto places = mailbox.Collect("place");
  if (!places) return ncclInProgress;
  std::vector<int> neighbours;
  for (int rank = 0; rank < mailbox.ranks; ++rank) {
    if (rank == mailbox.rank || !(*places)[rank].starts_with(host)) continue;
    if ((*places)[rank] == (*places)[mailbox.rank]) {
      return Refuse(ncclInvalidUsage, Format("ranks {} and {} have one GPU", mailbox.rank, rank));
    }
    neighbours.push_back(rank);
  }
  communicator.neighbours = neighbours;
  return ncclSuccess;
}

ncclResult_t Init(ncclComm_t* result, int ranks, ncclUniqueId id, int rank, ncclConfig_t* config) {
  // None is ever freed, so that a stale pointer is always found out.
  static auto& communicators = *new std::deque<ncclComm>();
  const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  Rule(config->size == defaults.size && config->magic == defaults.magic,
       "the config was not initialised");
  Rule(config->blocking == 0, "a blocking communicator hangs if a rank never comes");
  Rule(rank >= 0 && rank < ranks, "there is no such rank");
  Rule(id.internal[0] == '/', "the id is not from ncclGetUniqueId");
  ncclComm& communicator = communicators.emplace_back();
  communicator.mailbox = {.folder = id.internal, .rank = rank, .ranks = ranks};
  *result = &communicator;

  const char* const variable = std::getenv("NCCL_HOSTID");
  const std::string host = Format("{}\n", variable != nullptr ? variable : "");
  int gpu = 0;
  cudaGetDevice(&gpu);
  communicator.mailbox.Post("place", Format("{}{}", host, gpu));
  return Begin(&communicator, [&communicator, host] { return Join(communicator, host); });
}

ncclResult_t Add(const Collective& collective, ncclRedOp_t op, ncclComm_t communicator,
                 cudaStream_t stream) {
  Rule(open_group.has_value(), "the double takes collectives only in groups");
  if (const ncclResult_t status = Readiness(communicator); status != ncclSuccess) {
    return open_group->failure = status;
  }
  if (collective.root < 0 || collective.root >= communicator->mailbox.ranks) {
    return open_group->failure = Refuse(ncclInvalidArgument, "there is no such root");
  }
  // An Error closes the group.
  OpenGroup open = *std::exchange(open_group, std::nullopt);
  Rule(!communicator->finalized, "the communicator has been finalized");
  Rule(op == ncclSum, "the double only sums");
  Rule(IsDeviceMemory(collective.send, collective.bytes()) &&
           IsDeviceMemory(collective.receive, collective.bytes()),
       "a buffer is not within device memory");
  Rule(open.communicator == nullptr || (open.communicator == communicator && open.stream == stream),
       "the double takes one communicator and stream in a group");
  open.communicator = communicator;
  open.stream = stream;
  open.group.collectives.push_back(collective);
  open_group = std::move(open);
  ++collectives;
  return ncclSuccess;
}

void Launch(ncclComm& communicator, const NcclGroup& group, cudaStream_t stream) {
  const int64_t number = communicator.groups_started++;
  EnqueueAttempts(stream, [&communicator, group, number, posted = false]() mutable {
    if (communicator.ended) return true;
    const Mailbox& mailbox = communicator.mailbox;
    if (!std::exchange(posted, true)) {
      mailbox.Post(std::to_string(number), group.Pack());
      mailbox.Withdraw(std::to_string(number - 2));  // All have posted the one between.
    }
    const auto packed = mailbox.Collect(std::to_string(number));
    if (!packed) return false;
    group.Deliver(*packed, mailbox.rank, /*loses_a_term=*/CurrentHardware().broken == "nccl");
    ++communicator.groups_done;
    return true;
  });
}

ncclResult_t GroupStart() {
  Rule(!open_group, "the double does not nest groups");
  open_group.emplace();
  return ncclSuccess;
}

ncclResult_t GroupEnd() {
  if (!open_group) return Refuse(ncclInvalidUsage, "no group was started");
  const OpenGroup open = *std::exchange(open_group, std::nullopt);
  if (open.failure != ncclSuccess || open.communicator == nullptr) return open.failure;
  ++groups;
  return Begin(open.communicator, [open] {
    Launch(*open.communicator, open.group, open.stream);
    return ncclSuccess;
  });
}

ncclResult_t Finalize(ncclComm_t communicator) {
  if (const ncclResult_t status = Readiness(communicator); status != ncclSuccess) return status;
  communicator->finalized = true;
  return Begin(communicator, [communicator] {
    if (communicator->groups_done < communicator->groups_started) return ncclInProgress;
    communicator->mailbox.Post("finalized", "yes");
    return communicator->mailbox.Collect("finalized") ? ncclSuccess : ncclInProgress;
  });
}

ncclResult_t End(ncclComm_t communicator, std::atomic<int64_t>& count) {
  RequireAlive(communicator);
  ++count;
  communicator->ended = true;
  communicator->mailbox.Post("ended", "yes");
  for (const int rank : communicator->neighbours) {
    while (communicator->mailbox.Awaits("ended", rank)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return ncclSuccess;
}

ncclResult_t Destroy(ncclComm_t communicator) {
  Rule(communicator->finalized && communicator->status == ncclSuccess,
       "destroying can hang unless finalizing is complete");
  return End(communicator, destroyed);
}

using enum Collective::Kind;

constexpr cuda::NcclLibrary kDouble = {
    .get_version =
        [](int* version) {
          *version = behavior.version;
          return ncclSuccess;
        },
    .error_string =
        [](ncclResult_t status) {
          return status == ncclRemoteError ? "a remote error" : "refused by the NCCL double";
        },
    .last_error = [](ncclComm_t /*communicator*/) { return last_error.c_str(); },
    .get_unique_id = GetUniqueId,
    .init = Init,
    .get_async_error = Poll,
    .finalize = Finalize,
    .destroy = Destroy,
    .abort = [](ncclComm_t communicator) { return End(communicator, aborted); },
    .group_start = GroupStart,
    .group_end = GroupEnd,
    .reduce =
        [](const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t op,
           int root, ncclComm_t communicator, cudaStream_t stream) {
          return Add({kReduce, send, receive, count, type, root}, op, communicator, stream);
        },
    .broadcast =
        [](const void* send, void* receive, size_t count, ncclDataType_t type, int root,
           ncclComm_t communicator, cudaStream_t stream) {
          return Add({kBroadcast, send, receive, count, type, root}, ncclSum, communicator, stream);
        },
    .all_reduce =
        [](const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t op,
           ncclComm_t communicator, cudaStream_t stream) {
          return Add({kAllReduce, send, receive, count, type}, op, communicator, stream);
        }};

}  // namespace

ScopedNccl::ScopedNccl(const NcclBehavior& wanted) : previous_(std::exchange(behavior, wanted)) {
  groups = collectives = destroyed = aborted = 0;
  last_error.clear();
}

ScopedNccl::~ScopedNccl() { behavior = previous_; }

NcclCounts CurrentNcclCounts() {
  return {.groups = groups, .collectives = collectives, .destroyed = destroyed, .aborted = aborted};
}

}  // namespace lapidary::emulator

const lapidary::cuda::NcclLibrary& lapidary::cuda::LoadNcclLibrary() {
  if (!emulator::behavior.installed) OpenNcclLibrary("libnccl-uninstalled.so");  // Throws.
  return emulator::kDouble;
}
