/* The environment, read as the rest of Ferrule reads it. */

/* A variable's value without the blanks around it, or NULL if that leaves nothing. The next call
 * overwrites it. */
static const char *variable(const char *name) {
    static char value[PATH_MAX];
    const char *text = getenv(name);
    size_t length = text ? strlen(text) : 0;
    while (length && isspace((unsigned char)*text))
        text++, length--;
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    if (!length)
        return NULL;
    snprintf(value, sizeof value, "%.*s", (int)length, text);
    return value;
}

/* Leaves `count` as it is if the variable has no value. A wrong one ends the recording. */
static bool read_count(const char *name, uint64_t least, uint64_t most, const char *cure, uint64_t *count) {
    const char *text = variable(name);
    char *rest, cause[128];
    if (!text)
        return true;
    *count = strtoull(text, &rest, 10);
    if (*text != '-' && !*rest && *count >= least && *count <= most)
        return true;
    snprintf(cause, sizeof cause, "%s is \"%.64s\"", name, text);
    give_up(cause, cure);
    return false;
}
