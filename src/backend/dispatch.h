#pragma once

#include <variant>

#include "backend/backend.h"

// A back end implements an op by having an overload of run() for it, and refuses all others.
namespace tacit {

template <class Device, class T>
concept Runs = requires(Device& device, const T& op) { device.run(op); };

// Throws an Error that names the op and the back end.
[[noreturn]] void refuse_op(const Backend& backend, const Op& op);

// For Backend::implements().
template <class Device>
bool has_overload(const Op& op) {
  return std::visit([]<class T>(const T& /*one*/) { return Runs<Device, T>; }, op);
}

// For Ops::enqueue().
template <class Device>
void dispatch(Device& device, const Op& op) {
  std::visit(
      [&]<class T>(const T& one) {
        if constexpr (Runs<Device, T>) {
          device.run(one);
        } else {
          refuse_op(device, op);
        }
      },
      op);
}

// Refuses the first op of `pass` that the back end does not implement, at a short context or a long
// one. It runs none of them, so no weight need be loaded.
void require_ops(const Backend& backend, FunctionRef<void(Ops&)> pass);

}  // namespace tacit
