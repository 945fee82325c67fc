#include "tests/support/cuda/nccl_group.h"

#include <cstring>
#include <span>
#include <string_view>

#include "util/error.h"

namespace lapidary::emulator {
namespace {

// On one line.
std::string Describe(const NcclGroup& group) {
  constexpr const char* kKinds[] = {"Reduce", "Broadcast", "AllReduce"};
  std::string text;
  for (const Collective& each : group.collectives) {
    text += Format("{}(count {}, type {}, root {}) ", kKinds[static_cast<int>(each.kind)],
                   each.count, static_cast<int>(each.type), each.root);
  }
  return text;
}

template <typename T>
void Sum(const Collective& collective, std::span<const std::string> packed, size_t offset) {
  for (size_t index = 0; index < collective.count; ++index) {
    T sum = 0;
    for (const std::string& message : packed) {
      T term = 0;
      std::memcpy(&term, &message[offset + index * sizeof(T)], sizeof(T));
      sum += term;
    }
    static_cast<T*>(collective.receive)[index] = sum;
  }
}

}  // namespace

size_t Collective::bytes() const {
  if (type == ncclFloat32) return count * sizeof(float);
  if (type == ncclFloat64) return count * sizeof(double);
  Require(type == ncclUint8 && kind == Kind::kBroadcast, "the NCCL double lacks type {}",
          static_cast<int>(type));
  return count;
}

std::string NcclGroup::Pack() const {
  std::string message = Describe(*this) + '\n';
  for (const Collective& each : collectives) {
    message.append(static_cast<const char*>(each.send), each.bytes());
  }
  return message;
}

void NcclGroup::Deliver(const std::vector<std::string>& packed, int rank, bool loses_a_term) const {
  const std::string own = Describe(*this);
  for (const std::string_view message : packed) {
    const std::string_view other = message.substr(0, message.find('\n'));
    Require(other == own, "NCCL: the ranks' calls differ: {}against {}", own, other);
  }
  size_t offset = own.size() + 1;
  for (const Collective& each : collectives) {
    if (each.kind == Collective::Kind::kBroadcast) {
      std::memcpy(each.receive, &packed[each.root][offset], each.bytes());
    } else if (each.kind == Collective::Kind::kReduce && rank != each.root) {
      std::memset(each.receive, 0xFF, each.bytes());
    } else if (each.type == ncclFloat32) {
      Sum<float>(each, std::span(packed).first(packed.size() - (loses_a_term ? 1 : 0)), offset);
    } else {
      Sum<double>(each, packed, offset);
    }
    offset += each.bytes();
  }
}

}  // namespace lapidary::emulator
