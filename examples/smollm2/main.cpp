// Continues a text with SmolLM2, from its GGUF file, through geist-vk's C API and with no ggml.
#include <cstdlib>
#include <iostream>

#include "model.hpp"
#include "tokenizer.hpp"

static void generate(const std::string &path, const std::string &prompt, uint64_t length) {
    Gguf file(path);
    const Tokenizer tokenizer(file);
    const std::vector<int32_t> tokens = tokenizer.encode(prompt);
    if (tokens.empty()) throw std::runtime_error("the prompt is empty");
    const uint64_t capacity = tokens.size() + length, most = file.count("llama.context_length");
    if (capacity > most) throw std::runtime_error("the model holds " + std::to_string(most) + " tokens, prompt included");

    Model model(file, capacity);
    Step whole_prompt(model, tokens.size()), one_token(model, 1);
    const double end = file.number("tokenizer.ggml.eos_token_id");
    int32_t next = whole_prompt.run(tokens, 0);
    for (uint64_t position = tokens.size(); next != end; position++) {
        std::cout << tokenizer.decode(next) << std::flush;
        if (position + 1 == capacity) break;
        next = one_token.run({next}, int32_t(position));
    }
    std::cout << "\n";
}

int main(int argc, char **argv) {
    const long length = argc == 4 ? std::strtol(argv[3], nullptr, 10) : 32;
    if (argc < 3 || argc > 4 || length < 1) {
        std::cerr << "usage: smollm2 MODEL.gguf PROMPT [TOKENS]\n";
        return 2;
    }
    try {
        generate(argv[1], argv[2], length);
    } catch (const std::exception &error) {
        std::cerr << "smollm2: " << error.what() << "\n";
        return 1;
    }
}
