// SmolLM2's byte-level BPE. It takes every character outside ASCII for a letter, and knows no special tokens.
#pragma once

#include <array>
#include <regex>
#include <unordered_map>

#include "gguf.hpp"

class Tokenizer {
  public:
    explicit Tokenizer(const Gguf &file) : tokens_(file.texts("tokenizer.ggml.tokens")) {
        for (size_t id = 0; id < tokens_.size(); id++) ids_[tokens_[id]] = int32_t(id);
        for (const std::string &merge : file.texts("tokenizer.ggml.merges")) ranks_.emplace(merge, ranks_.size());
        // The vocabulary spells each byte as a printable character: itself, or else the next from U+0100 on.
        for (int byte = 0, spare = 256; byte < 256; byte++) {
            const bool is_printable = (byte > ' ' && byte < 127) || (byte > 160 && byte != 173);
            const int code = is_printable ? byte : spare++;
            symbols_[byte] = code < 128 ? std::string{char(code)} : std::string{char(0xC0 | code >> 6), char(0x80 | (code & 63))};
            bytes_[symbols_[byte]] = char(byte);
        }
    }

    std::vector<int32_t> encode(const std::string &text) const {
        static const std::regex digit_or_not(R"(\d|\D+)");
        static const std::regex word(R"('(?:[stmd]|re|ve|ll)| ?[^\s[:punct:]]+| ?[[:punct:]]+|\s+(?!\S)|\s+)");
        std::vector<int32_t> ids;
        for (const std::string &stretch : matches(text, digit_or_not))
            for (const std::string &piece : matches(stretch, word))
                for (const std::string &token : merged(piece)) {
                    if (!ids_.count(token)) throw std::runtime_error("the model has no token for a byte of the prompt");
                    ids.push_back(ids_.at(token));
                }
        return ids;
    }

    std::string decode(int32_t id) const {
        std::string text, symbol;
        for (char byte : tokens_.at(id)) {
            symbol += byte;
            if (bytes_.count(symbol)) text += bytes_.at(symbol), symbol.clear();
        }
        return text;
    }

  private:
    static std::vector<std::string> matches(const std::string &text, const std::regex &pattern) {
        return {std::sregex_token_iterator(text.begin(), text.end(), pattern), {}};
    }

    // Joins the neighbours of the lowest rank, until no two have one.
    std::vector<std::string> merged(const std::string &piece) const {
        std::vector<std::string> parts;
        for (unsigned char byte : piece) parts.push_back(symbols_[byte]);
        for (;;) {
            size_t best = 0, best_rank = SIZE_MAX;
            for (size_t i = 1; i < parts.size(); i++) {
                const auto rank = ranks_.find(parts[i - 1] + " " + parts[i]);
                if (rank != ranks_.end() && rank->second < best_rank) best = i, best_rank = rank->second;
            }
            if (best == 0) return parts;
            parts[best - 1] += parts[best];
            parts.erase(parts.begin() + best);
        }
    }

    std::vector<std::string> tokens_;
    std::unordered_map<std::string, int32_t> ids_;
    std::unordered_map<std::string, size_t> ranks_;
    std::array<std::string, 256> symbols_;
    std::unordered_map<std::string, char> bytes_;
};
