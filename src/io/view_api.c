/* MPI_File_set_view and the calls that query a view. */
#include "io/file.h"

#include "datatype/description.h"

static bool is_writable(const struct file *file) { return !(file->amode & MPI_MODE_RDONLY); }

int file_resolve_view_layout(struct file *file)
{
    struct file_view *view = &file->view;
    if (view->datarep->kind != DATAREP_USER)
        return MPI_SUCCESS;
    struct vci *vci = file->comm->vci;
    vci_lock(vci);
    bool has_layout = view->layout.filetype != NULL;
    vci_unlock(vci);
    if (has_layout)
        return MPI_SUCCESS;
    struct view_layout layout;
    TRY(view_compute_layout(view, is_writable(file), &layout));
    vci_lock(vci);
    if (view->layout.filetype)
        object_release(layout.filetype); /* another thread has set it meanwhile */
    else
        view->layout = layout;
    vci_unlock(vci);
    return MPI_SUCCESS;
}

int file_get_byte_offset(struct file *file, int64_t offset, MPI_Offset *displacement)
{
    int64_t position = 0;
    TRY(file_resolve_view_layout(file));
    TRY(view_get_position(&file->view, offset, 0, &position));
    *displacement = view_get_file_offset(&file->view, position);
    return MPI_SUCCESS;
}

static int resolve_displacement(struct file *file, uint64_t counter, struct file_view *view)
{
    if (!(file->amode & MPI_MODE_SEQUENTIAL))
        return view->displacement >= 0
                   ? MPI_SUCCESS
                   : error_new(MPI_ERR_ARG,
                               "disp is %lld, expected at least 0 without MPI_MODE_SEQUENTIAL",
                               (long long)view->displacement);
    if (view->displacement != MPI_DISPLACEMENT_CURRENT)
        return error_new(MPI_ERR_ARG,
                         "disp is %lld, expected MPI_DISPLACEMENT_CURRENT with MPI_MODE_SEQUENTIAL",
                         (long long)view->displacement);
    MPI_Offset current = 0;
    TRY(file_get_byte_offset(file, (int64_t)(file->shared_base + counter), &current));
    view->displacement = current;
    return MPI_SUCCESS;
}

static int build_view(struct file *file, uint64_t counter, const char *datarep,
                      struct file_view *view)
{
    if (file->split_request)
        return error_new(MPI_ERR_OTHER, "a split collective access is still active");
    TRY(resolve_displacement(file, counter, view));
    TRY(datarep_find(datarep, &view->datarep));
    /* The standard does not allow this call to run the user's extent function. */
    if (view->datarep->kind == DATAREP_USER)
        return MPI_SUCCESS;
    return view_compute_layout(view, is_writable(file), &view->layout);
}

int file_set_view(struct file *file, int64_t displacement, struct datatype *etype,
                  struct datatype *filetype, const char *datarep, struct info *info)
{
    uint64_t counter = 0;
    TRY(file_allreduce_shared_counter(file, &counter));
    struct file_view view = {displacement, object_retain(etype),
                             .filetype = object_retain(filetype)};
    struct error_allreduce_args args = {.error = build_view(file, counter, datarep, &view)};
    file_hints_propose(file, info, args.max_values);
    if (error_allreduce_run(file->comm, &args)) {
        view_destroy(&view);
        return args.error;
    }
    file_hints_apply(file, args.max_values);
    view_destroy(&file->view);
    file->view = view;
    file->individual_pointer = 0;
    file->shared_base = -counter;
    return MPI_SUCCESS;
}

int file_fail_set_view(struct file *file, int error)
{
    TRY(file_allreduce_shared_counter(file, &(uint64_t){0}));
    return error_allreduce_code(file->comm, error);
}

/* A new type made by the same constructor, without the name and attributes. */
static int copy_type(struct datatype *type, struct datatype **copy)
{
    if (type->is_permanent) {
        *copy = object_retain(type);
        return MPI_SUCCESS;
    }
    TRY(datatype_create_from_description(&type->description, copy));
    return datatype_commit(*copy);
}

int file_get_view(struct file *file, MPI_Offset *displacement, struct datatype **etype,
                  struct datatype **filetype, char *datarep)
{
    const struct file_view *view = &file->view;
    *displacement = view->displacement;
    memcpy(datarep, view->datarep->name, strlen(view->datarep->name) + 1);
    TRY(copy_type(view->etype, etype));
    int error = copy_type(view->filetype, filetype);
    if (error)
        object_release(*etype);
    return error;
}

int file_get_type_extent(struct file *file, struct datatype *type, int64_t *extent)
{
    struct datatype *file_type = NULL;
    TRY(datarep_create_file_type(file->view.datarep, type, &file_type));
    *extent = file_type->extent;
    object_release(file_type);
    return MPI_SUCCESS;
}
