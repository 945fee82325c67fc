#include "backprop/objectives/distillation.h"

#include "util/error.h"

namespace lapidary {
namespace {

constexpr int64_t kTokenCount = DistillationOp::kResults;  // The tally after the op's.

// [scored, the teacher's width]
Matrix UploadTeacherRows(Context& context, const Batch& batch, Objective::RowShape row) {
  const Matrix rows = context.Allocate(context.dtype(), std::ssize(batch.targets), row.cols);
  if (context.planning()) return rows;
  std::string bytes;
  for (const Guidance& guidance : batch.guidance) bytes += guidance.frozen_rows;
  Require(std::ssize(bytes) == BytesOf(row.dtype, rows.size()),
          "distillation needs the teacher's row for each scored token");
  context.Upload(Matrix::Dense(bytes.data(), row.dtype, rows.rows, rows.cols), rows);
  return rows;
}

}  // namespace

WatchedFigures DistillationLoss::Watch(std::span<const double> sums) const {
  return {{"cross_entropy", sums[DistillationOp::kCrossEntropy] / sums[kTokenCount]},
          {"kl", sums[DistillationOp::kDivergence] / sums[kTokenCount]},
          {"teacher_agreement", sums[DistillationOp::kAgreement] / sums[kTokenCount]}};
}

Matrix DistillationLoss::ScoreAndDifferentiate(Context& context, const ObjectivePass& pass,
                                               const Matrix& losses, double loss_scale) const {
  const Matrix d_hidden = context.AllocateLike(pass.trunk.hidden());
  Distill(context, pass, losses, d_hidden, loss_scale);
  return d_hidden;
}

void DistillationLoss::Distill(Context& context, const ObjectivePass& pass, const Matrix& losses,
                               const Matrix& d_hidden, double loss_scale) const {
  const Arena::Scope scope(context.arena());
  const Head& head = pass.model.head();
  const Head teacher = teacher_.head(context);
  const Matrix teacher_rows = UploadTeacherRows(context, pass.batch, teacher_.row);
  context.Run(FillOp{.output = losses.Rows(kTokenCount, 1), .value = 1});
  head.ForEachChunk(
      context, pass.trunk.hidden(), d_hidden, [&](int64_t first, const Matrix& logits) {
        const Arena::Scope chunk_scope(context.arena());
        const int64_t count = logits.rows;
        const Matrix taught = teacher.Project(context, teacher_rows.Rows(first, count)).output;
        context.Run(
            DistillationOp{.logits = logits,
                           .teacher_logits = taught.Cols(0, teacher_.entries),
                           .targets = pass.trunk.batch.targets.Cols(first, count),
                           .results = losses.Rows(0, DistillationOp::kResults).Cols(first, count),
                           .d_logits = d_hidden.present() ? logits : Matrix{},
                           .softcap = head.softcap,
                           .teacher_softcap = teacher.softcap,
                           .teacher_weight = teacher_.weight,
                           .temperature = teacher_.temperature,
                           .gradient_scale = loss_scale});
      });
}

}  // namespace lapidary
