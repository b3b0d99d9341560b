/* tutti report: a saved profile as one page of HTML and SVG, with no script. */
#include "os/process/exec.h"
#include "programs/profile_summary.h"
#include "programs/tutti/commands.h"
#include "util/fatal.h"

#include <errno.h>
#include <math.h>
#include <string.h>

enum { WIDTH = 1024, MARGIN = 76, PANEL_WIDTH = 400, MAX_TABLE_ROWS = 24 };

static const char style[] =
    "body{font:15px/1.45 system-ui,sans-serif;color:#1f2933;max-width:1100px;margin:24px auto;"
    "padding:0 16px}h1{font-size:22px;margin:0;overflow-wrap:anywhere}h2{font-size:16px;"
    "margin:22px 0 6px}p{margin:2px 0}small{color:#616e7c;font-weight:400;font-size:13px}"
    "svg{width:100%;font-size:12px}text{fill:#616e7c}rect{shape-rendering:crispEdges}"
    ".pair{display:grid;grid-template-columns:1fr 1fr;gap:32px}table{border-collapse:collapse;"
    "width:100%;font-variant-numeric:tabular-nums}td,th{text-align:right;padding:3px 10px;"
    "border-bottom:1px solid #e4e7eb;white-space:nowrap}"
    "td:first-child,th:first-child{text-align:left}td:last-child{width:30%;text-align:left}"
    "i{display:inline-block;height:11px}small i{width:11px;margin:0 4px 0 12px}"
    ".compute{fill:#d9e2ec;background:#d9e2ec}.transfer{fill:#2f6fb3;background:#2f6fb3}"
    ".wait{fill:#e8833a;background:#e8833a}";

static FILE *html_file;

static void write_escaped(const char *string)
{
    for (; *string; string++)
        fprintf(html_file, strchr("<>&\"'", *string) ? "&#%d;" : "%c", *string);
}

static int get_first_rank(const struct profile_summary *summary, int row)
{
    return (int)(((int64_t)row * summary->size + summary->row_count - 1) / summary->row_count);
}

static struct formatted_quantity format_row_name(const struct profile_summary *summary, int row)
{
    struct formatted_quantity name;
    int first = get_first_rank(summary, row), last = get_first_rank(summary, row + 1) - 1;
    snprintf(name.string, sizeof name.string, last > first ? "%d-%d" : "%d", first, last);
    return name;
}

static void write_label(double x, double y, const char *anchor, const char *string)
{
    fprintf(html_file, "<text x='%.1f' y='%.1f' text-anchor='%s'>%s</text>\n", x, y, anchor,
            string);
}

/* `tooltip` may be empty. */
static void write_rectangle(const char *css_class, double x, double y, double width, double height,
                            double opacity, const char *tooltip)
{
    if (width >= 0.05 && height >= 0.05)
        fprintf(html_file,
                "<rect class='%s' x='%.1f' y='%.1f' width='%.1f' height='%.1f' opacity='%.2f'>"
                "%s%s%s</rect>\n",
                css_class, x, y, width, height, opacity, *tooltip ? "<title>" : "", tooltip,
                *tooltip ? "</title>" : "");
}

static void write_row_labels(const struct profile_summary *summary, double top, double height)
{
    for (int row = 0; row < summary->row_count; row += (int)ceil(14 / height))
        write_label(MARGIN - 6, top + (row + 0.5) * height + 4, "end",
                    format_row_name(summary, row).string);
}

static void write_timeline(const struct profile_summary *summary)
{
    double height = fmin(28, 512.0 / summary->row_count), bottom = summary->row_count * height;
    double width = (double)WIDTH / TIME_BIN_COUNT;
    fprintf(html_file,
            "<h2>Timeline <small>by rank<i class=compute></i>outside MPI<i "
            "class=transfer></i>transferring"
            "<i class=wait></i>waiting</small></h2><svg id=timeline viewBox='0 0 %d %.0f'>\n",
            MARGIN + WIDTH, bottom + 18);
    write_row_labels(summary, 0, height);
    for (int row = 0; row < summary->row_count; row++)
        for (int bin = 0; bin < TIME_BIN_COUNT; bin++) {
            double active_ns = summary->timeline[row][bin].active_ns, bar_height = height * 0.92;
            if (active_ns <= 0)
                continue;
            double mpi_height = bar_height * summary->timeline[row][bin].time_ns / active_ns;
            double wait_height = bar_height * summary->timeline[row][bin].wait_ns / active_ns;
            double x = MARGIN + bin * width, y = row * height + bar_height;
            write_rectangle("compute", x, y - bar_height, width, bar_height - mpi_height, 1, "");
            write_rectangle("transfer", x, y - mpi_height, width, mpi_height - wait_height, 1, "");
            write_rectangle("wait", x, y - wait_height, width, wait_height, 1, "");
        }
    for (int i = 0; i <= 4; i++)
        write_label(MARGIN + i * WIDTH / 4.0, bottom + 14,
                    i == 0   ? "start"
                    : i == 4 ? "end"
                             : "middle",
                    i ? format_time(summary->duration_ns * i / 4).string : "0");
    fputs("</svg>\n", html_file);
}

static void write_traffic(const struct profile_summary *summary)
{
    double max_value = 0, cell_size = 0.75 * PANEL_WIDTH / summary->row_count, top = 18;
    for (int row = 0; row < summary->row_count; row++)
        for (int column = 0; column < summary->row_count; column++)
            max_value = fmax(max_value, summary->traffic[row][column].bytes);
    fprintf(html_file,
            "<div><h2>Traffic <small>from row to column; the darkest is %s</small></h2>"
            "<svg id=traffic viewBox='0 0 %d %.0f'>\n",
            format_size(max_value).string, 2 * MARGIN + PANEL_WIDTH, 0.75 * PANEL_WIDTH + top);
    write_row_labels(summary, top, cell_size);
    write_rectangle("compute", MARGIN, top, cell_size * summary->row_count,
                    cell_size * summary->row_count, 0.4, "");
    for (int row = 0; row < summary->row_count; row++) {
        if (row % (int)ceil(30 / cell_size * (1 + (summary->size > MAX_PLOT_ROWS))) == 0)
            write_label(MARGIN + (row + 0.5) * cell_size, top - 6, "middle",
                        format_row_name(summary, row).string);
        for (int column = 0; column < summary->row_count; column++) {
            double bytes = summary->traffic[row][column].bytes;
            double messages = summary->traffic[row][column].messages;
            char tooltip[256];
            snprintf(tooltip, sizeof tooltip, "%s to %s: %s in %.0f messages",
                     format_row_name(summary, row).string, format_row_name(summary, column).string,
                     format_size(bytes).string, messages);
            if (messages > 0)
                write_rectangle("transfer", MARGIN + column * cell_size, top + row * cell_size,
                                cell_size * 0.96, cell_size * 0.96,
                                0.08 + 0.92 * bytes / fmax(max_value, 1), tooltip);
        }
    }
    fputs("</svg></div>\n", html_file);
}

static void write_size_histogram(const struct profile_summary *summary)
{
    double max_value = 0;
    int bin_count = 0;
    for (int bin = 0; bin < SIZE_CLASS_COUNT; bin++) {
        max_value = fmax(max_value, summary->size_histogram[bin]);
        bin_count += summary->size_histogram[bin] > 0;
    }
    fprintf(html_file,
            "<div><h2>Message sizes <small>messages of at least that size, and under twice "
            "it</small></h2><svg id=sizes viewBox='0 0 %d %d'>\n",
            2 * MARGIN + PANEL_WIDTH, 18 * bin_count + 4);
    for (int bin = 0, y = 0; bin < SIZE_CLASS_COUNT; bin++) {
        if (summary->size_histogram[bin] == 0)
            continue;
        double length = fmax(1, PANEL_WIDTH * summary->size_histogram[bin] / max_value);
        char count[32];
        snprintf(count, sizeof count, "%.0f", summary->size_histogram[bin]);
        write_label(MARGIN - 6, y + 13, "end", format_size(bin ? ldexp(1, bin - 1) : 0).string);
        write_rectangle("transfer", MARGIN, y + 2, length, 14, 1, "");
        write_label(MARGIN + length + 6, y + 13, "start", count);
        y += 18;
    }
    fputs("</svg></div>\n", html_file);
}

static void write_call_table(const struct profile_summary *summary)
{
    fputs("<h2>Calls <small>summed over the ranks</small></h2><table "
          "id=calls><tr><th>Call<th>Count<th>Time"
          "<th>Share<th>Waiting<th>Sent<th>",
          html_file);
    for (int i = 0; i < summary->call_count && i < MAX_TABLE_ROWS; i++) {
        const struct call_totals *call = &summary->calls[i];
        fputs("\n<tr><td>", html_file);
        write_escaped(call->name);
        fprintf(
            html_file,
            "<td>%.0f<td>%s<td>%.1f%%<td>%.0f%%<td>%s<td><i class=wait style='width:%.1f%%'></i>"
            "<i class=transfer style='width:%.1f%%'></i>",
            call->count, format_time(call->time_ns).string,
            compute_percent(call->time_ns, summary->total_time_ns),
            compute_percent(call->wait_ns, call->time_ns), format_size(call->bytes).string,
            compute_percent(call->wait_ns, summary->calls->time_ns),
            compute_percent(call->time_ns - call->wait_ns, summary->calls->time_ns));
    }
    fputs("</table>\n", html_file);
}

static void write_html(const struct profile_summary *summary)
{
    fprintf(html_file,
            "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport "
            "content='width=device-width'><title>Tutti profile</title><style>%s</style>\n<h1>",
            style);
    write_escaped(summary->command);
    struct byte_buffer analysis = {0};
    profile_summary_append_analysis(&analysis, summary, "\n<p>");
    fprintf(html_file, " <small>%d rank%s, %s</small></h1>%s\n", summary->size,
            summary->size > 1 ? "s" : "", format_time(summary->duration_ns).string,
            byte_buffer_front(&analysis));
    byte_buffer_free(&analysis);
    write_timeline(summary);
    fputs("<div class=pair>", html_file);
    write_traffic(summary);
    write_size_histogram(summary);
    fputs("</div>", html_file);
    write_call_table(summary);
}

static int convert_profile(const char *profile, const char *path)
{
    if (path_is_same_file(profile, path)) {
        fprintf(stderr, "tutti: the page would overwrite the profile %s\n", profile);
        return STATUS_USAGE;
    }
    const char *error_message;
    struct profile_summary *summary = profile_summary_read(profile, &error_message);
    if (!summary)
        error_fatal("cannot read %s: %s", profile, error_message);
    if ((html_file = fopen(path, "w")))
        write_html(summary);
    profile_summary_free(summary);
    if (!html_file || ferror(html_file) || fclose(html_file))
        error_fatal("cannot write %s: %s", path, strerror(errno));
    puts(path);
    return 0;
}

int command_report(char **arguments)
{
    for (int i = 0; arguments[i]; i++)
        if (i == 2 || *arguments[i] == '-')
            return report_unknown_argument("argument", arguments[i], NULL);
    const char *profile = *arguments ? *arguments++ : DEFAULT_PROFILE;
    static struct byte_buffer path;
    format_append(&path, "%s%s", *arguments ? *arguments : profile, *arguments ? "" : ".html");
    return convert_profile(profile, byte_buffer_front(&path));
}
