<?php
// Applies the changes on the standard input, through WordPress's own functions.

require __DIR__ . '/config.php';
require ABSPATH . 'wp-admin/includes/admin.php';
wp_set_current_user(1);

function accepted($result) {
    if (!$result || is_wp_error($result)) {
        throw new RuntimeException('WordPress refused a change: ' . print_r($result, true));
    }
    return $result;
}

function post_id(string $title): int {
    return accepted(get_page_by_path(sanitize_title($title), OBJECT, 'post'))->ID;
}

function update_post(int $id, array $fields): void {
    accepted(wp_update_post(wp_slash(['ID' => $id] + $fields), true));
}

function add_to_menu(string $type, string $object, int $id): void {
    accepted(wp_update_nav_menu_item(wp_get_nav_menu_object('Main')->term_id, 0, [
        'menu-item-type' => $type,
        'menu-item-object' => $object,
        'menu-item-object-id' => $id,
        'menu-item-status' => 'publish',
    ]));
}

function start(object $change): void {
    foreach (get_posts(['post_type' => ['post', 'page'], 'post_status' => 'any']) as $sample) {
        wp_delete_post($sample->ID, true);
    }
    accepted(wp_create_nav_menu('Main'));
    foreach ($change->sections as $section) {
        add_to_menu('taxonomy', 'category', accepted(wp_create_category($section)));
    }
    accepted(wp_insert_post([
        'import_id' => $change->snippet_id,
        'post_type' => 'wp_block',
        'post_title' => 'Notice',
        'post_status' => 'publish',
    ], true));
    flush_rewrite_rules(false);
}

function create(object $change): void {
    accepted(wp_insert_post(wp_slash([
        'post_title' => $change->title,
        'post_content' => $change->content,
        'post_category' => [get_cat_ID($change->section)],
        'post_date' => gmdate('Y-m-d H:i:s', time() - ($change->age_days ?? 0) * DAY_IN_SECONDS),
        'post_status' => 'publish',
    ]), true));
}

function set_theme(string $theme): void {
    switch_theme($theme);
    set_theme_mod('nav_menu_locations', ['primary' => wp_get_nav_menu_object('Main')->term_id]);
}

// Day 0 was built on another port, which the posts' ids in feeds still name.
function move(): void {
    global $wpdb;
    $wpdb->query($wpdb->prepare(
        "UPDATE $wpdb->posts SET guid = REGEXP_REPLACE(guid, '^http://[^/]+', %s)", WP_HOME
    ));
}

foreach (json_decode(stream_get_contents(STDIN)) as $change) {
    match ($change->action) {
        'start' => start($change),
        'move' => move(),
        'create' => create($change),
        'edit' => update_post(post_id($change->title), ['post_content' => $change->content]),
        'delete' => accepted(wp_trash_post(post_id($change->title))),
        'hide' => update_post(post_id($change->title), ['post_status' => 'private']),
        'rename' => update_post(post_id($change->text), [
            'post_title' => $change->title,
            'post_name' => sanitize_title($change->title),
        ]),
        'comment' => accepted(wp_insert_comment([
            'comment_post_ID' => post_id($change->title),
            'comment_author' => 'A reader',
            'comment_content' => $change->text,
        ])),
        'snippet' => update_post($change->id, ['post_content' => $change->content]),
        'menu' => add_to_menu('post_type', 'post', post_id($change->title)),
        'theme' => set_theme($change->theme),
    };
}
