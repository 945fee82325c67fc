#pragma once

#include <cstdint>

// A strict stand-in for cuBLASLt, behind LoadBlasLibrary(). A call that breaks a documented rule
// throws an Error, since a status would only send the back end to its fallback, unnoticed.
//
// It has the real library's known faults, and its best candidates are those that show them:
//   1. algorithm 66 in three parts, which is wrong if they are unequal and the smaller are a
//   multiple
//      of 8, or if a stride overflows int32;
//   2. unless the preference forbids it, one that keeps partial sums in the output's type;
//   3. a sound one.
namespace lapidary::emulator {

struct BlasBehavior {
  bool installed = true;
  bool offers_nothing = false;       // The heuristic succeeds, with no results.
  bool offers_failures = false;      // Its first results have a failed state.
  bool offers_only_splits = false;   // Its results all split the depth, where that is allowed.
  bool has_epilogue = true;          // If not, the heuristic refuses a bias.
  bool refuses_to_multiply = false;  // cublasLtMatmul does not support what the heuristic offered.
};

// Since the last ScopedBlas began.
struct BlasCounts {
  int64_t queries = 0;
  int64_t products = 0;
  int64_t epilogues = 0;        // Products with a bias.
  int64_t split_products = 0;   // Products in more than one part.
  int64_t varied_products = 0;  // Those that ran, and whose first elements of A differed.
  // The most multiply-adds in a 16-bit product with rows that are not whole, aligned 16 bytes.
  int64_t largest_misaligned = 0;
  int64_t workspace_bytes = 0;  // What the last product was given.
};

class ScopedBlas {
 public:
  explicit ScopedBlas(const BlasBehavior& wanted = {});
  ~ScopedBlas();
  ScopedBlas(const ScopedBlas&) = delete;
  ScopedBlas& operator=(const ScopedBlas&) = delete;

 private:
  BlasBehavior previous_;
};

const BlasCounts& CurrentBlasCounts();
// Handles and descriptors that have not been destroyed.
int64_t LiveBlasObjects();

}  // namespace lapidary::emulator
