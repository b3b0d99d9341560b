/* Reads the soname and the TLS size from an ELF file. */
#include "ld_audit/ld_audit.h"
#include "ld_audit/raw_syscall.h"

#define READ(file, object, offset) \
    (raw_pread(file, &(object), sizeof(object), offset) == sizeof(object))

/* Finds a program header of `type`; for PT_LOAD, the one that contains `address`. */
static bool find_segment(long fd, uint32_t type, uint64_t address, Elf64_Phdr *segment)
{
    Elf64_Ehdr header = {0};
    Elf64_Phdr segments[16];
    if (!READ(fd, header, 0) || !audit_skip_prefix((const char *)header.e_ident, ELFMAG) ||
        header.e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    long bytes = raw_pread(fd, segments, sizeof segments, header.e_phoff);
    for (long i = 0; i < header.e_phnum && i < bytes / (long)sizeof *segments; i++) {
        *segment = segments[i]; // NOLINT(clang-analyzer-core.uninitialized.Assign): read above
        if (segment->p_type == type &&
            (type != PT_LOAD || address - segment->p_vaddr < segment->p_filesz))
            return true;
    }
    return false;
}

static bool read_soname(long fd, char name[NAME_SIZE])
{
    Elf64_Phdr segment;
    Elf64_Dyn entry = {0};
    uint64_t string_table = 0, soname_offset = 0;
    if (!find_segment(fd, PT_DYNAMIC, 0, &segment))
        return false;
    for (uint64_t offset = segment.p_offset; READ(fd, entry, offset) && entry.d_tag;
         offset += sizeof entry) {
        string_table = entry.d_tag == DT_STRTAB ? entry.d_un.d_ptr : string_table;
        soname_offset = entry.d_tag == DT_SONAME ? entry.d_un.d_val : soname_offset;
    }
    if (!soname_offset || !find_segment(fd, PT_LOAD, string_table, &segment))
        return false;
    long length = raw_pread(fd, name, NAME_SIZE - 1,
                            string_table + soname_offset - segment.p_vaddr + segment.p_offset);
    name[max64(length, 0)] = '\0';
    return true;
}

bool elf_get_soname(const char *path, char name[NAME_SIZE])
{
    long fd = raw_open(path);
    if (fd < 0)
        return false;
    bool is_found = read_soname(fd, name);
    raw_close(fd);
    return is_found;
}

size_t elf_get_tls_size(const char *path)
{
    Elf64_Phdr segment;
    long fd = raw_open(path);
    if (fd < 0)
        return 0;
    bool is_found = find_segment(fd, PT_TLS, 0, &segment);
    raw_close(fd);
    return is_found ? segment.p_memsz + segment.p_align : 0;
}
