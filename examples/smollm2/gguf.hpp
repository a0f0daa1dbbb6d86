// Reads a GGUF file: its settings, and the bytes of its tensors.
#pragma once

#include <cstdint>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

class Gguf {
  public:
    struct Tensor {
        std::vector<uint64_t> shape;
        uint32_t type; // GGUF's number
        uint64_t offset;
    };

    explicit Gguf(const std::string &path) : path_(path), file_(path, std::ios::binary | std::ios::ate) {
        if (!file_) fail("cannot be opened");
        size_ = file_.tellg();
        file_.seekg(0);
        if (bytes(4) != "GGUF" || read<uint32_t>() != 3) fail("is not a GGUF file of version 3");
        const auto tensors = read<uint64_t>(), settings = read<uint64_t>();
        for (uint64_t i = 0; i < settings; i++) {
            const std::string key = text();
            read_setting(key, read<uint32_t>());
        }
        for (uint64_t i = 0; i < tensors; i++) {
            Tensor &tensor = tensors_[text()];
            for (auto dims = read<uint32_t>(); dims > 0; dims--) tensor.shape.push_back(read<uint64_t>());
            tensor.type = read<uint32_t>();
            tensor.offset = read<uint64_t>();
        }
        const uint64_t alignment = numbers_.count("general.alignment") ? count("general.alignment") : 32;
        data_start_ = (uint64_t(file_.tellg()) + alignment - 1) / alignment * alignment;
    }

    double number(const std::string &key) const { return find(numbers_, key); }

    uint64_t count(const std::string &key) const {
        if (!(number(key) >= 1 && number(key) <= UINT32_MAX)) fail("has an impossible " + key);
        return uint64_t(number(key));
    }

    const std::vector<std::string> &texts(const std::string &key) const { return find(texts_, key); }
    const Tensor &tensor(const std::string &name) const { return find(tensors_, name); }
    bool has_tensor(const std::string &name) const { return tensors_.count(name) > 0; }

    std::string data(const Tensor &tensor, uint64_t size) {
        file_.seekg(data_start_ + tensor.offset);
        return bytes(size);
    }

  private:
    enum Kind { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64 };

    [[noreturn]] void fail(const std::string &what) const { throw std::runtime_error(path_ + " " + what); }

    template <typename T> const T &find(const std::map<std::string, T> &all, const std::string &key) const {
        const auto found = all.find(key);
        if (found == all.end()) fail("has no " + key);
        return found->second;
    }

    template <typename T> T read() {
        T value;
        if (!file_.read(reinterpret_cast<char *>(&value), sizeof value)) fail("is cut short");
        return value;
    }

    std::string bytes(uint64_t size) {
        if (size > size_) fail("is cut short");
        std::string result(size, '\0');
        if (!file_.read(result.data(), size)) fail("is cut short");
        return result;
    }

    std::string text() { return bytes(read<uint64_t>()); }

    // Of an array of numbers, only the last is kept.
    void read_setting(const std::string &key, uint32_t kind) {
        switch (kind) {
        case U8: case I8: case BOOL: numbers_[key] = read<uint8_t>(); break;
        case U16: case I16: numbers_[key] = read<uint16_t>(); break;
        case U32: case I32: numbers_[key] = read<uint32_t>(); break;
        case U64: case I64: numbers_[key] = double(read<uint64_t>()); break;
        case F32: numbers_[key] = read<float>(); break;
        case F64: numbers_[key] = read<double>(); break;
        case STRING: texts_[key].push_back(text()); break;
        case ARRAY:
            kind = read<uint32_t>();
            if (kind == ARRAY) fail("has an array of arrays in " + key);
            for (auto length = read<uint64_t>(); length > 0; length--) read_setting(key, kind);
            break;
        default: fail("has a value of an unknown kind in " + key);
        }
    }

    std::string path_;
    std::ifstream file_;
    uint64_t size_, data_start_;
    std::map<std::string, double> numbers_;
    std::map<std::string, std::vector<std::string>> texts_;
    std::map<std::string, Tensor> tensors_;
};
