<?php
// For `php -S`: short URLs, and the files that lie beside a wiki.

$path = parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH);

if ($path === '/robots.txt') {
    header('Content-Type: text/plain');
    echo "User-agent: *\nDisallow: /wiki/Special:\n";
    echo 'Sitemap: ', getenv('SITE_URL'), "/sitemap/sitemap-index-wiki.xml\n";
} elseif (preg_match('~^/sitemap/[\w-]+\.xml$~', $path) && is_file(getenv('SITE_DATA') . $path)) {
    header('Content-Type: text/xml');
    readfile(getenv('SITE_DATA') . $path);
} elseif ($path === '/' || str_starts_with($path, '/wiki/')) {
    $_SERVER['SCRIPT_NAME'] = '/index.php';
    require $_SERVER['DOCUMENT_ROOT'] . '/index.php';
} elseif (is_file($_SERVER['DOCUMENT_ROOT'] . $path)) {
    return false;
} else {
    http_response_code(404);
}
