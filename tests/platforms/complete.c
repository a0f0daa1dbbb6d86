// Prints the tokens with which llama.cpp's DLLs go on from a prompt. It finds backends as llama.cpp's programs do.
//
// usage: complete.exe MODEL
#include <ggml-backend.h>
#include <string.h>

#include "check.h"

enum { GENERATED = 6, MAX_TOKENS = 32 };

// The DLLs come without their llama.h, whose structures change. Windows passes large ones by pointer, so this serves.
typedef struct {
    long long words[128];
} Opaque;

Opaque llama_model_default_params(void), llama_context_default_params(void), llama_batch_get_one(int *, int);
void *llama_model_load_from_file(const char *, Opaque), *llama_init_from_model(void *, Opaque);
void *llama_model_get_vocab(void *);
void llama_set_n_threads(void *, int, int), llama_free(void *), llama_model_free(void *);
int llama_tokenize(void *, const char *, int, int *, int, bool, bool), llama_decode(void *, Opaque);
int llama_vocab_n_tokens(void *), llama_token_to_piece(void *, int, char *, int, int, bool);
float *llama_get_logits_ith(void *, int);

int main(int argc, char **argv) {
    CHECK(argc == 2);
    ggml_backend_load_all();
    void *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    CHECK(model);
    void *context = llama_init_from_model(model, llama_context_default_params());
    CHECK(context);
    llama_set_n_threads(context, 1, 1);

    void *vocabulary = llama_model_get_vocab(model);
    const char *prompt = "The capital of France is";
    int tokens[MAX_TOKENS], count = llama_tokenize(vocabulary, prompt, strlen(prompt), tokens, MAX_TOKENS, false, false);
    for (int step = 0; step < GENERATED; step++, count = 1) {
        CHECK(llama_decode(context, llama_batch_get_one(tokens, count)) == 0);
        const float *logits = llama_get_logits_ith(context, -1);
        tokens[0] = 0;
        for (int token = llama_vocab_n_tokens(vocabulary); token--;) {
            if (logits[token] > logits[tokens[0]]) tokens[0] = token;
        }
        char piece[64];
        printf("%.*s", llama_token_to_piece(vocabulary, tokens[0], piece, sizeof piece, 0, true), piece);
    }
    llama_free(context);
    llama_model_free(model);
}
