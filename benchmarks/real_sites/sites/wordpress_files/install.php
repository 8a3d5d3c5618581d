<?php
// Makes an empty blog.

(new mysqli('localhost', 'blog', '', null, 0, getenv('SITE_SOCKET')))->query('CREATE DATABASE blog');

define('WP_INSTALLING', true);
require __DIR__ . '/config.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';

wp_install('Field notes', 'editor', 'editor@site.invalid', true, '', wp_generate_password());
update_option('permalink_structure', '/%postname%/');
