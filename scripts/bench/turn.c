// One runner of race.py. It loads a model and warms up, prints "ready", and then for each line on standard input
// times itself and prints its tokens per second.
// usage: turn MODEL.gguf TOKENS STEPS SEQUENCES DEPTH KV_TYPE SECONDS
// A repetition decodes TOKENS of each of SEQUENCES, STEPS times, after DEPTH tokens of each.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

enum { MAX_BATCH = 512, MAX_REPETITIONS = 4096 };

static struct llama_context *context;
static struct llama_batch batch;
static int vocab, tokens, steps, sequences, depth;

static void errors_only(enum ggml_log_level level, const char *text, void *unused) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

static void decode(int first_sequence, int sequence_count, int position, int count) {
    batch.n_tokens = sequence_count * count;
    for (int i = 0; i < batch.n_tokens; i++) {
        batch.token[i] = rand() % vocab;
        batch.pos[i] = position + i % count;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = first_sequence + i / count;
        batch.logits[i] = i % count == count - 1;
    }
    if (llama_decode(context, batch)) exit(1);
    llama_synchronize(context);
}

// In seconds.
static double repeat(void) {
    llama_memory_t memory = llama_get_memory(context);
    if (depth == 0) llama_memory_clear(memory, false);
    else if (!llama_memory_seq_rm(memory, -1, depth, -1)) exit(fputs("a recurrent model takes no depth\n", stderr));
    int64_t start = llama_time_us();
    for (int step = 0; step < steps; step++) decode(0, sequences, depth + step * tokens, tokens);
    return (llama_time_us() - start) * 1e-6;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    if (argc != 8) return 2;
    tokens = atoi(argv[2]), steps = atoi(argv[3]), sequences = atoi(argv[4]), depth = atoi(argv[5]);
    llama_log_set(errors_only, NULL);
    ggml_backend_load_all();
    if (!llama_supports_gpu_offload()) return 3;
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = sequences * (depth + steps * tokens);
    params.n_seq_max = sequences;
    params.n_threads = params.n_threads_batch = 1;
    for (params.type_k = 0; strcmp(ggml_type_name(params.type_k), argv[6]);) {
        if (++params.type_k == GGML_TYPE_COUNT) exit(fputs("no such type of cache\n", stderr));
    }
    params.type_v = params.type_k;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    if (!(context = llama_init_from_model(model, params))) return 1;
    vocab = llama_vocab_n_tokens(llama_model_get_vocab(model));
    batch = llama_batch_init(MAX_BATCH + sequences * tokens, 0, 1);
    for (int sequence = 0; sequence < sequences; sequence++) {
        for (int at = 0; at < depth; at += MAX_BATCH) decode(sequence, 1, at, depth - at < MAX_BATCH ? depth - at : MAX_BATCH);
    }
    repeat();
    repeat();
    puts("ready");
    fflush(stdout);

    while (getchar() != EOF) {
        static double seconds[MAX_REPETITIONS];
        int count = 0;
        for (double left = atof(argv[7]); left > 0 && count < MAX_REPETITIONS; count++) left -= seconds[count] = repeat();
        qsort(seconds, count, sizeof *seconds, ascending);
        printf("%.0f\n", tokens * steps * sequences / seconds[(count - 1) / 2]);
        fflush(stdout);
    }
    llama_free(context);
    llama_model_free(model);
    return 0;
}
