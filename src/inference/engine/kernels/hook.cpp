// Puts the kernels in front of ggml's repacking, which ggml asks about each operation and each weight.

#include "repack.h"
#include "traits.h"

extern "C" bool hestia_kernel_covers(const ggml_tensor * op);
extern "C" bool hestia_kernel_plan(const ggml_tensor * op, size_t * scratch);
extern "C" bool hestia_kernel_run(const ggml_compute_params * team, const ggml_tensor * op);

namespace {

struct hook : ggml::cpu::extra_buffer_type, ggml::cpu::tensor_traits {
    ggml::cpu::extra_buffer_type * repacking;

    // A weight that a kernel covers stays as it lies in the file.
    bool supports_op(ggml_backend_dev_t device, const ggml_tensor * op) override {
        return !hestia_kernel_covers(op) && repacking->supports_op(device, op);
    }

    ggml::cpu::tensor_traits * get_tensor_traits(const ggml_tensor * op) override {
        ggml::cpu::tensor_traits * repacked = repacking->get_tensor_traits(op);
        return repacked ? repacked : this;
    }

    bool work_size(int, const ggml_tensor * op, size_t & size) override { return hestia_kernel_plan(op, &size); }

    bool compute_forward(ggml_compute_params * team, ggml_tensor * op) override { return hestia_kernel_run(team, op); }
};

}

extern "C" void hestia_hook_kernels() {
    ggml_backend_buffer_type_t layout = ggml_backend_cpu_repack_buffer_type();
    hook * own = new hook();
    own->repacking = static_cast<ggml::cpu::extra_buffer_type *>(layout->context);
    layout->context = static_cast<ggml::cpu::extra_buffer_type *>(own);
}
