// Calls a Python function on a larger stack, without leaving the calling thread.
#pragma once

#include <nanobind/nanobind.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstddef>
#include <new>

namespace tirx_triton {

inline nanobind::object CallOnLargeStack(nanobind::handle function, std::size_t bytes) {
  constexpr std::size_t kGuardBytes = 1 << 16;
  struct Call {
    PyObject* function;
    PyObject* result;
  };
  static thread_local Call* starting;

  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
  void* stack = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kFlags, -1, 0);
  if (stack == MAP_FAILED) throw std::bad_alloc();
  mprotect(stack, kGuardBytes, PROT_NONE);

  Call call{function.ptr(), nullptr};
  starting = &call;
  ucontext_t caller, callee;
  getcontext(&callee);
  callee.uc_stack = {stack, 0, bytes};
  callee.uc_link = &caller;
  // No C++ exception may cross between the stacks, so only Python's C API is used on the new one.
  void (*start)() = [] {
    Call* mine = starting;
    mine->result = PyObject_CallNoArgs(mine->function);
  };
  makecontext(&callee, start, 0);
  swapcontext(&caller, &callee);
  munmap(stack, bytes);
  if (call.result == nullptr) throw nanobind::python_error();
  return nanobind::steal(call.result);
}

}  // namespace tirx_triton
