#pragma once

#include "ops/context.h"

namespace lapidary {

// Muon's update of one matrix (Jordan et al., 2024), as torch.optim.Muon does it with
// adjust_lr_fn="match_rms_adamw": a step along the momentum with its singular values brought near
// 1, sized so that AdamW's learning rate and weight decay suit it. The operands are as in SgdOp,
// and the gradient is used up. If squared_norm is not finite, the weights and the momentum stay as
// they are.
void UpdateWithMuon(Context& context, const SgdOp& operands, const Matrix& momentum);

}  // namespace lapidary
