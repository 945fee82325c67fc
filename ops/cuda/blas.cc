#include "ops/cuda/blas.h"

#include <array>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "ops/cuda/blas_descriptors.h"
#include "ops/cuda/resources.h"

namespace lapidary::cuda {
namespace {

BlasOwned<cublasLtContext> MakeHandle(const BlasLibrary& library) {
  cublasLtHandle_t handle = nullptr;
  library.Check(library.create(&handle), "cublasLtCreate");
  return {handle, library.destroy};
}

// The library accepts layouts whose rows overlap, and is wrong for some, such as a stride of 0
// (NVIDIA bug 5845724). It is also wrong where a stride's bytes overflow int32 (CUB-9572).
bool HasSafeStride(const Matrix& matrix) {
  return matrix.stride >= matrix.cols &&
         matrix.stride * SizeOf(matrix.dtype) <= std::numeric_limits<int32_t>::max();
}

class CublasLt final : public Blas {
 public:
  explicit CublasLt(const Device& device);

  bool Multiply(const MatmulOp& op) override;

 private:
  struct Plan {
    BlasDescriptors descriptors;
    std::optional<cublasLtMatmulAlgo_t> algorithm;
  };

  Plan& PlanFor(const MatmulOp& op);
  std::optional<cublasLtMatmulAlgo_t> ChooseAlgorithm(const BlasProblem& problem,
                                                      const BlasDescriptors& descriptors,
                                                      int64_t depth) const;
  bool SplitsWrongly(const cublasLtMatmulAlgo_t& algorithm, int64_t depth) const;

  const BlasLibrary& library_;
  cudaStream_t stream_;
  BlasOwned<cublasLtContext> handle_;
  int64_t workspace_bytes_;
  Buffer workspace_;
  std::map<BlasProblem, Plan> plans_;
};

// The workspace is what NVIDIA recommends for each architecture.
CublasLt::CublasLt(const Device& device)
    : library_(LoadBlasLibrary()),
      stream_(device.stream),
      handle_(MakeHandle(library_)),
      workspace_bytes_(device.capability >= 90 ? 32 << 20 : 4 << 20),
      workspace_(AllocateDeviceMemory(workspace_bytes_)) {}

bool CublasLt::Multiply(const MatmulOp& op) {
  if (!HasSafeStride(op.a) || !HasSafeStride(op.b) || !HasSafeStride(op.c)) return false;
  Plan& plan = PlanFor(op);
  if (!plan.algorithm) return false;
  const BlasDescriptors& descriptors = plan.descriptors;
  if (op.bias.present()) descriptors.SetBias(library_, op.bias.data);

  const auto multiply = [&](auto alpha) {
    const decltype(alpha) beta = op.accumulate ? 1 : 0;
    return library_.matmul(handle_.get(), descriptors.operation.get(), &alpha, op.b.data,
                           descriptors.b.get(), op.a.data, descriptors.a.get(), &beta, op.c.data,
                           descriptors.c.get(), op.c.data, descriptors.c.get(), &*plan.algorithm,
                           workspace_.get(), workspace_bytes_, stream_);
  };
  const cublasStatus_t status =
      op.a.dtype == DType::kF64 ? multiply(op.scale) : multiply(static_cast<float>(op.scale));
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  library_.Check(status, "cublasLtMatmul");
  return true;
}

CublasLt::Plan& CublasLt::PlanFor(const MatmulOp& op) {
  const BlasProblem problem(op);
  if (const auto found = plans_.find(problem); found != plans_.end()) return found->second;
  // Those still in use come back for tens of microseconds each.
  if (plans_.size() == kMaxPlans) plans_.clear();
  Plan plan = {.descriptors = BlasDescriptors(library_, problem)};
  // The heuristic reads the bias's alignment from its address.
  if (op.bias.present()) plan.descriptors.SetBias(library_, op.bias.data);
  plan.algorithm = ChooseAlgorithm(problem, plan.descriptors, op.depth());
  return plans_.emplace(problem, std::move(plan)).first->second;
}

std::optional<cublasLtMatmulAlgo_t> CublasLt::ChooseAlgorithm(const BlasProblem& problem,
                                                              const BlasDescriptors& descriptors,
                                                              int64_t depth) const {
  constexpr int kCandidates = 8;
  // The other schemes keep partial sums in the output's type. The second round is for a depth at
  // which all the best candidates split wrongly.
  for (const cublasLtReductionScheme_t reduction :
       {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_NONE}) {
    const auto preference = MakeBlasPreference(library_, problem, workspace_bytes_, reduction);
    std::array<cublasLtMatmulHeuristicResult_t, kCandidates> results{};
    int count = 0;
    const cublasStatus_t status =
        library_.get_heuristic(handle_.get(), descriptors.operation.get(), descriptors.b.get(),
                               descriptors.a.get(), descriptors.c.get(), descriptors.c.get(),
                               preference.get(), kCandidates, results.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) break;
    library_.Check(status, "cublasLtMatmulAlgoGetHeuristic");
    for (const auto& result : std::span(results).first(count)) {
      if (result.state != CUBLAS_STATUS_SUCCESS) continue;
      if (!SplitsWrongly(result.algo, depth)) return result.algo;
    }
  }
  return std::nullopt;
}

// From CUDA 12.6.3 to 13.4, algorithm 66 can be wrong if its parts of the depth are unequal, and
// the smaller are whole stages, which are all multiples of 8 (6580689). Its other fault (5807900)
// needs a kernel beside it that uses the Tensor Memory of sm100 or later. Only NCCL's run beside
// it.
bool CublasLt::SplitsWrongly(const cublasLtMatmulAlgo_t& algorithm, int64_t depth) const {
  constexpr int32_t kFaultyAlgorithm = 66;
  const auto get = [&](cublasLtMatmulAlgoConfigAttributes_t attribute) {
    int32_t value = 0;
    size_t written = 0;
    library_.Check(
        library_.get_algorithm_attribute(&algorithm, attribute, &value, sizeof(value), &written),
        "cublasLtMatmulAlgoConfigGetAttribute");
    return value;
  };
  if (get(CUBLASLT_ALGO_CONFIG_ID) != kFaultyAlgorithm) return false;
  const int32_t splits = get(CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
  return splits > 1 && depth % splits != 0 && depth / splits % 8 == 0;
}

}  // namespace

std::unique_ptr<Blas> MakeBlas(const Device& device) { return std::make_unique<CublasLt>(device); }

}  // namespace lapidary::cuda
