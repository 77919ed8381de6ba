// llama.cpp has these two only with C++ names, which differ between compilers. See head.rs.

#include "llama-ext.h"

extern "C" void hestia_keep_states(llama_context * context) {
    llama_set_embeddings_nextn(context, true, /*masked*/ false);
}

extern "C" const float * hestia_state(llama_context * context, int32_t index) {
    return llama_get_embeddings_nextn_ith(context, index);
}
