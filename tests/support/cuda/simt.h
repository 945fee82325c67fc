#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <source_location>
#include <type_traits>
#include <typeinfo>

// The host's half of ops/cuda/simt.cuh, which includes it, and of mma.cuh. They say what each
// function means.

#define LAPIDARY_DEVICE inline
#define LAPIDARY_HOST_DEVICE inline
#define LAPIDARY_UNROLL
#define LAPIDARY_NO_UNROLL

namespace lapidary::emulator {

using Site = std::source_location;

// What the runtime's double takes as a kernel.
struct EntryPoint {
  const std::type_info* type;
  void (*run)(const void* parameter);
  size_t parameter_bytes;
  int threads;
  bool (*has_code)(int capability);
};

struct Position {
  int thread = 0;
  int block_x = 0;
  int block_y = 0;
  int block_z = 0;
  int grid_width = 0;
};
inline constinit Position position;  // Of the thread that is running.

// Each checks and counts an access by that thread, and returns where the bytes are.
const void* ReadGlobal(const void* address, uint32_t bytes, Site site);
void* WriteGlobal(void* address, uint32_t bytes, Site site);
const void* ReadShared(uint32_t offset, uint32_t bytes, Site site);
void* WriteShared(uint32_t offset, uint32_t bytes, Site site);

void WaitForAllBut(int groups, Site site);
uint64_t BitsOfLane(uint64_t bits, int lane, Site site);
void LoadFragments(uint32_t* registers, uint32_t offset, bool transposed, Site site);
enum class MmaTypes : uint8_t { kBf16, kF16, kE4m3, kE5m2ByE4m3, kE4m3ByE5m2 };
void MultiplyFragments(float* c, const uint32_t* a, uint32_t b0, uint32_t b1, MmaTypes types,
                       Site site);
uint16_t RoundToBf16(float value);
uint16_t RoundToF16(float value);
uint8_t RoundToE4m3(float value);
uint8_t RoundToE5m2(float value);

template <typename T>
concept OneAccess = std::is_trivially_copyable_v<T> &&
                    (sizeof(T) == 2 || sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);

template <OneAccess T>
T ValueAt(const void* address) {
  T value;
  std::memcpy(static_cast<void*>(&value), address, sizeof(T));
  return value;
}

}  // namespace lapidary::emulator

namespace lapidary::cuda {

template <typename Kernel>
const void* EntryOf() {
  static constexpr emulator::EntryPoint kEntry = {
      .type = &typeid(Kernel),
      .run = [](const void* kernel) { static_cast<const Kernel*>(kernel)->Run(); },
      .parameter_bytes = sizeof(Kernel),
      .threads = Kernel::kThreads,
      .has_code = HasCode<Kernel>};
  static_assert(Kernel::kMinBlocks >= 1);
  return &kEntry;
}

inline int ThreadIndex() { return emulator::position.thread; }
inline int BlockX() { return emulator::position.block_x; }
inline int BlockY() { return emulator::position.block_y; }
inline int BlockZ() { return emulator::position.block_z; }
inline int GridWidth() { return emulator::position.grid_width; }

void SyncBlock(emulator::Site site = emulator::Site::current());
void SyncWarp(emulator::Site site = emulator::Site::current());

template <typename T>
T Shuffle(T value, int lane, emulator::Site site = emulator::Site::current()) {
  static_assert(std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const uint64_t bits = emulator::BitsOfLane(__builtin_bit_cast(Bits, value), lane, site);
  return __builtin_bit_cast(T, static_cast<Bits>(bits));
}
template <typename T>
T ShuffleXor(T value, int mask, emulator::Site site = emulator::Site::current()) {
  return Shuffle(value, ThreadIndex() ^ mask, site);
}

template <typename To, typename From>
To BitCast(const From& from) {
  return __builtin_bit_cast(To, from);
}

inline void Disguise(uint32_t& /*value*/) {}
inline void HoldBack() {}

template <emulator::OneAccess T>
T LoadGlobal(const T* address, emulator::Site site = emulator::Site::current()) {
  return emulator::ValueAt<T>(emulator::ReadGlobal(address, sizeof(T), site));
}
template <emulator::OneAccess T>
void StoreGlobal(T* address, const T& value, emulator::Site site = emulator::Site::current()) {
  std::memcpy(emulator::WriteGlobal(address, sizeof(T), site), &value, sizeof(T));
}
template <emulator::OneAccess T>
T LoadShared(uint32_t offset, emulator::Site site = emulator::Site::current()) {
  return emulator::ValueAt<T>(emulator::ReadShared(offset, sizeof(T), site));
}
template <emulator::OneAccess T>
void StoreShared(uint32_t offset, const T& value, emulator::Site site = emulator::Site::current()) {
  std::memcpy(emulator::WriteShared(offset, sizeof(T), site), &value, sizeof(T));
}

void CopyAsync(uint32_t offset, const void* source, bool valid,
               emulator::Site site = emulator::Site::current());
void CommitCopies();
template <int kPending>
void WaitForCopies(emulator::Site site = emulator::Site::current()) {
  emulator::WaitForAllBut(kPending, site);
}

template <bool kTransposed>
void LoadMatrices(uint32_t (&registers)[4], uint32_t offset,
                  emulator::Site site = emulator::Site::current()) {
  emulator::LoadFragments(registers, offset, kTransposed, site);
}

template <typename T>
void Mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
         emulator::Site site = emulator::Site::current()) {
  using enum emulator::MmaTypes;
  emulator::MultiplyFragments(c, a, b0, b1, std::is_same_v<T, Bf16> ? kBf16 : kF16, site);
}

template <typename A, typename B>
void MmaFp8(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
            emulator::Site site = emulator::Site::current()) {
  using enum emulator::MmaTypes;
  static_assert(std::is_same_v<A, E4m3> || std::is_same_v<B, E4m3>);
  constexpr auto kMixed = std::is_same_v<A, E5m2> ? kE5m2ByE4m3 : kE4m3ByE5m2;
  emulator::MultiplyFragments(c, a, b0, b1, std::is_same_v<A, B> ? kE4m3 : kMixed, site);
}

template <typename T>
uint32_t RoundQuad(float first, float second, float third, float fourth) {
  constexpr auto kRound = std::is_same_v<T, E4m3> ? emulator::RoundToE4m3 : emulator::RoundToE5m2;
  return kRound(first) | uint32_t{kRound(second)} << 8 | uint32_t{kRound(third)} << 16 |
         uint32_t{kRound(fourth)} << 24;
}

uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector,
                      emulator::Site site = emulator::Site::current());

inline float ToFloat(float value) { return value; }
inline float ToFloat(Bf16 value) { return BitCast<float>(uint32_t{value.bits} << 16); }
float ToFloat(F16 value);

template <typename T>
uint32_t RoundPair(float low, float high) {
  constexpr auto kRound = std::is_same_v<T, Bf16> ? emulator::RoundToBf16 : emulator::RoundToF16;
  return kRound(low) | uint32_t{kRound(high)} << 16;
}

float Exp2(float value);
float Reciprocal(float value);

}  // namespace lapidary::cuda
