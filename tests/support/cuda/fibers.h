#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <boost/context/stack_context.hpp>
#include <cstddef>

#ifdef LAPIDARY_ANNOUNCE_FIBERS
#include <sanitizer/common_interface_defs.h>
#endif

namespace lapidary::emulator {

// A stack, and where it stopped. Control passes straight from one fiber to the next, with no
// scheduler between them, as the emulator spends most of its time switching.
class Fiber {
 public:
  // Stands for whichever thread switches away from it.
  Fiber() = default;
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Gives it a stack of its own, unless it has one. `body` never returns.
  void Start(void (*body)());

  // This fiber must be running. Returns when another switches back to it.
  void SwitchTo(Fiber& next) {
    next.previous_ = this;
#ifdef LAPIDARY_ANNOUNCE_FIBERS
    __sanitizer_start_switch_fiber(&fake_stack_, next.bottom_, next.bytes_);
#endif
    Arrive(boost::context::detail::jump_fcontext(next.context_, &next).fctx);
  }

 private:
  void Arrive(boost::context::detail::fcontext_t previous_context) {
    previous_->context_ = previous_context;
#ifdef LAPIDARY_ANNOUNCE_FIBERS
    __sanitizer_finish_switch_fiber(fake_stack_, &previous_->bottom_, &previous_->bytes_);
#endif
  }

  boost::context::detail::fcontext_t context_ = nullptr;
  Fiber* previous_ = nullptr;
  void (*body_)() = nullptr;
  boost::context::stack_context stack_;
  // For AddressSanitizer.
  const void* bottom_ = nullptr;
  size_t bytes_ = 0;
  [[maybe_unused]] void* fake_stack_ = nullptr;
};

}  // namespace lapidary::emulator
