/* Implementations of the MPI_File_ calls, which the API table binds, and this layer's finalization
 * hooks for the runtime. None needs a VCI lock held. */
#pragma once

#include "io/datarep.h"
#include "progress/request.h"

struct file;
extern struct object_pool file_pool;

/* The error handler owner of `file`; for NULL, that of MPI_FILE_NULL. */
struct errhandler_owner *file_get_errhandler_owner(struct file *file);

int file_open(struct comm *comm, const char *name, int amode, struct info *info,
              struct file **new_file);
int file_delete(const char *name);

/* Invokes the error handler itself, because the handle is freed even if the call fails. */
int file_close(MPI_File *handle, const char *call);

/* Collectively closes the files still open in `session`, after their accesses complete. Messaging
 * must still work. Returns the first error. */
int file_close_session_files(struct session *session);

/* Frees the handles of those files. */
void file_reclaim_session(struct session *session);

/* Frees process-wide state: registered datareps and the error handler of MPI_FILE_NULL. */
void io_unload(void);

int file_sync(struct file *file);
int file_get_size(struct file *file, MPI_Offset *size);
int file_set_size(struct file *file, int64_t size, bool is_preallocation);
int file_set_info(struct file *file, struct info *info);
int file_get_info(struct file *file, struct info **info_used);
int file_set_atomicity(struct file *file, bool is_atomic);

int file_set_view(struct file *file, int64_t displacement, struct datatype *etype,
                  struct datatype *filetype, const char *datarep, struct info *info);
int file_get_view(struct file *file, MPI_Offset *displacement, struct datatype **etype,
                  struct datatype **filetype, char *datarep);
int file_get_type_extent(struct file *file, struct datatype *type, int64_t *extent);

int file_seek(struct file *file, int64_t offset, int whence);
int file_seek_shared(struct file *file, int64_t offset, int whence);
int file_get_position(struct file *file, MPI_Offset *offset);
int file_get_position_shared(struct file *file, MPI_Offset *offset);
int file_get_byte_offset(struct file *file, int64_t offset, MPI_Offset *displacement);

/* Without ACCESS_EXPLICIT_OFFSET or ACCESS_SHARED, an access uses the individual file pointer. */
enum file_access_flags {
    ACCESS_READ = 0,
    ACCESS_WRITE = 1,
    ACCESS_EXPLICIT_OFFSET = 2,
    ACCESS_SHARED = 4,
    ACCESS_COLLECTIVE = 8,
    ACCESS_ORDERED = ACCESS_SHARED | ACCESS_COLLECTIVE
};

/* Waits and fills `status` if `request` is NULL. */
int file_read_write(struct file *file, int flags, int64_t offset, const void *base, int64_t count,
                    struct datatype *type, MPI_Status *status, struct request **request);

/* Each replaces a collective call whose arguments failed validation on this rank with `error`, so
 * that it fails on the other ranks too. They return the error to raise. */
int file_fail_open(struct comm *comm, int error);
int file_fail_set_info(struct file *file, int error);
int file_fail_set_view(struct file *file, int error);
int file_fail_read_write(struct file *file, int flags, bool is_blocking, int error);

int file_begin_split_collective(struct file *file, int flags, int64_t offset, const void *base,
                                int64_t count, struct datatype *type);
int file_end_split_collective(struct file *file, int flags, MPI_Status *status);
