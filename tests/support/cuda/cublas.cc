#include "tests/support/cuda/cublas.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <map>
#include <utility>
#include <variant>
#include <vector>

#include "ops/cuda/blas_library.h"
#include "tests/support/cuda/cublas_product.h"
#include "tests/support/cuda/emulator.h"
#include "util/error.h"

namespace lapidary::emulator {
namespace {

struct Handle {};

struct Operation {
  cublasComputeType_t compute;
  cudaDataType_t scale;
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};  // Of A, B, C and D.
};

// What a cublasLtMatmulAlgo_t holds.
struct Algorithm {
  uint64_t problem = 0;  // A fingerprint.
  uint64_t workspace_bytes = 0;
  int32_t id = 0;
  int32_t splits = 1;
  uint32_t reduction = CUBLASLT_REDUCTION_SCHEME_NONE;
  uint32_t bias_alignment = 0;
  std::array<uint32_t, 4> alignments = {};
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

constexpr int32_t kFaultyId = 66;

BlasBehavior behavior;
BlasCounts counts;
// Keyed by numbers that are never used again, so that a stale pointer is always found out.
std::map<uintptr_t, std::variant<Handle, Operation, Preference, BlasLayout>> objects;
uintptr_t last_key = 0;

void Rule(bool kept, const char* rule) { Require(kept, "cuBLASLt: {}", rule); }

template <typename Pointer, typename T>
cublasStatus_t Create(Pointer* pointer, const T& object) {
  last_key += alignof(std::max_align_t);
  objects.emplace(last_key, object);
  *pointer = std::bit_cast<Pointer>(last_key);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
T& Find(const void* pointer) {
  const auto found = objects.find(reinterpret_cast<uintptr_t>(pointer));
  Rule(found != objects.end() && std::holds_alternative<T>(found->second),
       "a handle or descriptor was destroyed, or never made");
  return std::get<T>(found->second);
}

template <typename T, typename Pointer>
cublasStatus_t Destroy(Pointer pointer) {
  Find<T>(pointer);
  objects.erase(reinterpret_cast<uintptr_t>(pointer));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t DestroyHandle(cublasLtHandle_t handle) {
  Destroy<Handle>(handle);
  const auto is_handle = [](const auto& entry) {
    return std::holds_alternative<Handle>(entry.second);
  };
  Rule(objects.empty() || std::ranges::any_of(objects, is_handle),
       "descriptors have leaked past the last handle");
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t Assign(T& field, const void* value, size_t bytes) {
  Rule(value != nullptr && bytes == sizeof(T), "an attribute has the wrong size");
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t SetOperation(cublasLtMatmulDesc_t descriptor,
                            cublasLtMatmulDescAttributes_t attribute, const void* value,
                            size_t bytes) {
  auto& operation = Find<Operation>(descriptor);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return Assign(operation.transpose_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return Assign(operation.transpose_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return Assign(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return Assign(operation.bias, value, bytes);
    default:
      Fail("cuBLASLt: the double lacks operation attribute {}", static_cast<int>(attribute));
  }
}

cublasStatus_t SetLayout(cublasLtMatrixLayout_t descriptor,
                         cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                         size_t bytes) {
  auto& layout = Find<BlasLayout>(descriptor);
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return Assign(layout.batch, value, bytes);
  Rule(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
       "the double lacks this layout attribute");
  return Assign(layout.batch_stride, value, bytes);
}

cublasStatus_t SetPreference(cublasLtMatmulPreference_t descriptor,
                             cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                             size_t bytes) {
  auto& preference = Find<Preference>(descriptor);
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return Assign(preference.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return Assign(preference.reductions, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return Assign(preference.alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES],
                    value, bytes);
    default:
      Fail("cuBLASLt: the double lacks preference attribute {}", static_cast<int>(attribute));
  }
}

void CheckTypes(const Operation& operation, const BlasProduct& product) {
  struct Types {
    cudaDataType_t input;
    cudaDataType_t output;
    cublasComputeType_t compute;
    cudaDataType_t scale;
    bool operator==(const Types&) const = default;
  };
  // The manual's table, less the rows that compute in fp16 or TF32.
  constexpr auto kListed = std::to_array<Types>({
      {CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F, CUDA_R_32F},
      {CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUDA_R_32F},
      {CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F, CUDA_R_32F},
      {CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUDA_R_32F},
      {CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUDA_R_32F},
      {CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, CUDA_R_64F},
  });
  const Types types = {product.a_layout.type, product.d_layout.type, operation.compute,
                       operation.scale};
  Rule(std::ranges::find(kListed, types) != kListed.end() && product.b_layout.type == types.input &&
           product.c_layout.type == types.output,
       "this combination of types is not listed");
}

// Layouts are column-major: the double has no attribute for another order.
BlasProduct Describe(const Operation& operation, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                     cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  BlasProduct product = {.a_layout = Find<BlasLayout>(a),
                         .b_layout = Find<BlasLayout>(b),
                         .c_layout = Find<BlasLayout>(c),
                         .d_layout = Find<BlasLayout>(d),
                         .transpose_a = operation.transpose_a != CUBLAS_OP_N,
                         .transpose_b = operation.transpose_b != CUBLAS_OP_N};
  CheckTypes(operation, product);
  for (const auto& layout :
       {product.a_layout, product.b_layout, product.c_layout, product.d_layout}) {
    Rule(layout.rows > 0 && layout.cols > 0, "a matrix is empty");
    Rule(layout.leading >= layout.rows, "a leading dimension is less than the rows");
    Rule(layout.batch == product.d_layout.batch, "the batch counts differ");
  }
  const BlasLayout& output = product.d_layout;
  Rule(output.batch == 1 ||
           output.batch_stride >= (output.cols - 1) * output.leading + output.rows ||
           (output.batch_stride >= output.rows &&
            (output.batch - 1) * output.batch_stride + output.rows <= output.leading),
       "the batch's outputs overlap");
  const auto shape = [](const BlasLayout& layout, bool transposed) {
    return transposed ? std::pair(layout.cols, layout.rows) : std::pair(layout.rows, layout.cols);
  };
  const auto [m, n] = shape(product.d_layout, false);
  Rule(shape(product.a_layout, product.transpose_a) == std::pair(m, product.depth()) &&
           shape(product.b_layout, product.transpose_b) == std::pair(product.depth(), n) &&
           shape(product.c_layout, false) == std::pair(m, n),
       "the shapes do not agree");
  if (operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
    Rule(operation.epilogue == CUBLASLT_EPILOGUE_BIAS, "the double has only the bias epilogue");
    Rule(operation.bias != nullptr, "the bias pointer is not set");
    product.bias = operation.bias;
  }
  return product;
}

uint64_t Fingerprint(const BlasProduct& product) {
  uint64_t hash = 1;
  const auto mix = [&](uint64_t value) { hash = std::rotl(hash ^ value, 23) * 0x9E3779B97F4A7C15; };
  for (const auto& layout :
       {product.a_layout, product.b_layout, product.c_layout, product.d_layout}) {
    for (const int64_t value : {int64_t{layout.type}, layout.rows, layout.cols, layout.leading,
                                int64_t{layout.batch}, layout.batch_stride}) {
      mix(value);
    }
  }
  for (const bool flag : {product.transpose_a, product.transpose_b, product.bias != nullptr}) {
    mix(flag ? 1 : 0);
  }
  return hash;
}

uint32_t AlignmentOf(const void* pointer) {
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(pointer) | 256);
}

std::vector<Algorithm> Candidates(const BlasProduct& product, const Preference& preference,
                                  int wanted) {
  std::vector<Algorithm> candidates;
  const auto offer = [&](int32_t id, int32_t splits, uint32_t reduction) {
    const uint64_t parts = splits > 1 ? splits * product.d_layout.rows * product.d_layout.cols : 0;
    const uint64_t bytes = parts * std::max<int64_t>(product.d_layout.element_bytes(), 4);
    if ((reduction & ~preference.reductions) != 0 || bytes > preference.workspace_bytes) return;
    if (splits > product.depth()) return;
    candidates.push_back({Fingerprint(product), bytes, id, splits, reduction,
                          AlignmentOf(product.bias), preference.alignments});
  };
  for (int i = 0; i < (behavior.offers_only_splits ? wanted : 1); ++i) {
    offer(kFaultyId, 3, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }
  offer(21, 8, CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE);
  offer(kFaultyId, 1, CUBLASLT_REDUCTION_SCHEME_NONE);
  return candidates;
}

cublasStatus_t GetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                            cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                            cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                            cublasLtMatmulPreference_t preference, int wanted,
                            cublasLtMatmulHeuristicResult_t* results, int* count) {
  Find<Handle>(handle);
  Rule(wanted > 0, "no algorithm was asked for");
  const BlasProduct product = Describe(Find<Operation>(operation), a, b, c, d);
  ++counts.queries;
  if (product.a_layout.type == CUDA_R_16BF && CurrentHardware().compute_capability < 80)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (product.bias) {
    if (!behavior.has_epilogue) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (std::min({product.d_layout.rows, product.d_layout.cols, product.depth()}) == 1) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
  }
  *count = 0;
  if (behavior.offers_nothing) return CUBLAS_STATUS_SUCCESS;
  if (behavior.offers_failures) results[(*count)++] = {.state = CUBLAS_STATUS_NOT_SUPPORTED};
  for (const Algorithm& algorithm : Candidates(product, Find<Preference>(preference), wanted)) {
    if (*count == wanted) break;
    cublasLtMatmulHeuristicResult_t& result = results[(*count)++];
    result = {.workspaceSize = algorithm.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
    std::memcpy(result.algo.data, &algorithm, sizeof(algorithm));
  }
  return CUBLAS_STATUS_SUCCESS;
}

Algorithm Unpack(const cublasLtMatmulAlgo_t* packed) {
  Rule(packed != nullptr, "without an algorithm, the library would choose one with no guard");
  Algorithm algorithm;
  std::memcpy(static_cast<void*>(&algorithm), packed->data, sizeof(algorithm));
  Rule(algorithm.problem != 0, "this algorithm's state was not success");
  return algorithm;
}

cublasStatus_t GetAlgorithmAttribute(const cublasLtMatmulAlgo_t* packed,
                                     cublasLtMatmulAlgoConfigAttributes_t attribute, void* value,
                                     size_t bytes, size_t* written) {
  const Algorithm algorithm = Unpack(packed);
  Rule(attribute == CUBLASLT_ALGO_CONFIG_ID || attribute == CUBLASLT_ALGO_CONFIG_SPLITK_NUM,
       "the double lacks this algorithm attribute");
  if (written) *written = bytes;
  return Assign(*static_cast<int32_t*>(value),
                attribute == CUBLASLT_ALGO_CONFIG_ID ? &algorithm.id : &algorithm.splits, bytes);
}

void CheckPointers(const BlasProduct& product, const Algorithm& algorithm) {
  const auto check = [](const void* data, const BlasLayout& layout, uint32_t alignment) {
    Rule(IsDeviceMemory(data, layout.extent_bytes()), "an operand is not within device memory");
    const auto* const second =
        static_cast<const std::byte*>(data) + layout.batch_stride * layout.element_bytes();
    Rule(std::min(AlignmentOf(data), AlignmentOf(second)) >=
             std::max<int64_t>(alignment, layout.element_bytes()),
         "an operand is less aligned than the heuristic was told");
  };
  check(product.a, product.a_layout, algorithm.alignments[0]);
  check(product.b, product.b_layout, algorithm.alignments[1]);
  check(product.c, product.c_layout, algorithm.alignments[2]);
  check(product.d, product.d_layout, algorithm.alignments[3]);
  if (product.bias) {
    check(product.bias, {product.d_layout.type, product.d_layout.rows, 1},
          algorithm.bias_alignment);
  }
  Rule(product.c != product.d || product.c_layout == product.d_layout,
       "C is D, with another layout");
}

void ApplyAlgorithm(const Algorithm& algorithm, BlasProduct& product) {
  product.splits = algorithm.splits;
  product.rounds_parts = algorithm.reduction == CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE;
  product.drops_last =
      CurrentHardware().broken == "cublasLt" && product.transpose_b && product.depth() > 128;
  if (algorithm.id != kFaultyId) return;
  constexpr int64_t kLeastStage = 8;
  product.drops_leftover = product.depth() / product.splits % kLeastStage == 0;
  for (const auto& layout : {product.a_layout, product.b_layout, product.d_layout}) {
    if (layout.leading * layout.element_bytes() > std::numeric_limits<int32_t>::max()) {
      product.alpha = 0;
    }
  }
}

// 0 if the product is aligned.
int64_t MisalignedWork(const BlasProduct& product) {
  const auto offsets = [](const void* data, const BlasLayout& layout) {
    return reinterpret_cast<uintptr_t>(data) |
           (layout.rows | layout.leading | layout.batch_stride) * layout.element_bytes();
  };
  const BlasLayout& d = product.d_layout;
  const uintptr_t all = offsets(product.a, product.a_layout) |
                        offsets(product.b, product.b_layout) | offsets(product.d, d);
  return product.a_layout.element_bytes() == 2 && all % 16 != 0
             ? d.batch * d.rows * d.cols * product.depth()
             : 0;
}

cublasStatus_t Matmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t descriptor, const void* alpha,
                      const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                      cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                      cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                      const cublasLtMatmulAlgo_t* packed, void* workspace, size_t workspace_bytes,
                      cudaStream_t stream) {
  Find<Handle>(handle);
  const auto& operation = Find<Operation>(descriptor);
  BlasProduct product = Describe(operation, a_layout, b_layout, c_layout, d_layout);
  const Algorithm algorithm = Unpack(packed);
  Rule(algorithm.problem == Fingerprint(product), "the algorithm is for another problem");
  Rule(workspace_bytes >= algorithm.workspace_bytes, "the workspace is too small");
  Rule(workspace_bytes == 0 ||
           (IsDeviceMemory(workspace, workspace_bytes) && AlignmentOf(workspace) == 256),
       "the workspace is not device memory aligned to 256 bytes");
  const auto read = [&](const void* scalar) -> double {
    if (operation.scale == CUDA_R_64F) return *static_cast<const double*>(scalar);
    return *static_cast<const float*>(scalar);
  };
  product.alpha = read(alpha);
  product.beta = read(beta);
  product.a = a;
  product.b = b;
  product.c = c;
  product.d = d;
  CheckPointers(product, algorithm);
  if (behavior.refuses_to_multiply) return CUBLAS_STATUS_NOT_SUPPORTED;

  ApplyAlgorithm(algorithm, product);
  ++counts.products;
  counts.epilogues += product.bias ? 1 : 0;
  counts.split_products += product.splits > 1 ? 1 : 0;
  counts.workspace_bytes = static_cast<int64_t>(workspace_bytes);
  counts.largest_misaligned = std::max(counts.largest_misaligned, MisalignedWork(product));
  if (!CurrentHardware().computes) return CUBLAS_STATUS_SUCCESS;
  Enqueue(stream, [product, workspace, used = algorithm.workspace_bytes] {
    if (used > 0) std::memset(workspace, 0xFF, used);
    const int64_t size = product.a_layout.element_bytes();
    if (std::memcmp(product.a, static_cast<const std::byte*>(product.a) + size, size) != 0)
      ++counts.varied_products;
    product.Compute();
  });
  return CUBLAS_STATUS_SUCCESS;
}

constexpr cuda::BlasLibrary kDouble = {
    .create = [](cublasLtHandle_t* handle) { return Create(handle, Handle{}); },
    .destroy = DestroyHandle,
    .status_string = [](cublasStatus_t /*status*/) { return "refused by the cuBLASLt double"; },
    .create_layout =
        [](cublasLtMatrixLayout_t* layout, cudaDataType_t type, uint64_t rows, uint64_t cols,
           int64_t leading) {
          return Create(layout, BlasLayout{type, static_cast<int64_t>(rows),
                                           static_cast<int64_t>(cols), leading});
        },
    .destroy_layout = Destroy<BlasLayout>,
    .set_layout = SetLayout,
    .create_operation =
        [](cublasLtMatmulDesc_t* operation, cublasComputeType_t compute, cudaDataType_t scale) {
          return Create(operation, Operation{compute, scale});
        },
    .destroy_operation = Destroy<Operation>,
    .set_operation = SetOperation,
    .create_preference =
        [](cublasLtMatmulPreference_t* preference) { return Create(preference, Preference{}); },
    .destroy_preference = Destroy<Preference>,
    .set_preference = SetPreference,
    .get_heuristic = GetHeuristic,
    .get_algorithm_attribute = GetAlgorithmAttribute,
    .matmul = Matmul};

}  // namespace

ScopedBlas::ScopedBlas(const BlasBehavior& wanted) : previous_(std::exchange(behavior, wanted)) {
  counts = {};
}

ScopedBlas::~ScopedBlas() { behavior = previous_; }

const BlasCounts& CurrentBlasCounts() { return counts; }

int64_t LiveBlasObjects() { return std::ssize(objects); }

}  // namespace lapidary::emulator

const lapidary::cuda::BlasLibrary& lapidary::cuda::LoadBlasLibrary() {
  Require(!emulator::CurrentHardware().is_hip, "a build for HIP has no cuBLASLt");
  if (!emulator::behavior.installed) OpenBlasLibrary("libcublasLt-uninstalled.so");  // Throws.
  return emulator::kDouble;
}
